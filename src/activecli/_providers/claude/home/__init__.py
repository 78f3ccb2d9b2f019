"""Claude Code's state on disk, read without running it.

The layouts are undocumented, so every reader keeps the same rules: a missing folder lists as empty, a listing skips a
bad entry with a warning, unknown fields are kept, and asking by name for what is missing or broken raises.
"""

from activecli._providers.claude.home.activity import BackgroundJob, JobEvent, RunningSession, StoredTask, TypedPrompt
from activecli._providers.claude.home.definitions import AgentDefinition, CommandDefinition, Note, SkillDefinition
from activecli._providers.claude.home.files import NotStoredError, StoredFileError
from activecli._providers.claude.home.home import ClaudeHome
from activecli._providers.claude.home.projects import StoredProject
from activecli._providers.claude.home.sessions import StoredSession, StoredSubagent
from activecli._providers.claude.home.settings import SettingsLayer
from activecli._providers.claude.home.transcript import SessionTotals, TranscriptEntry
from activecli._providers.claude.home.worktrees import Worktree

__all__ = [
    "AgentDefinition",
    "BackgroundJob",
    "ClaudeHome",
    "CommandDefinition",
    "JobEvent",
    "NotStoredError",
    "Note",
    "RunningSession",
    "SessionTotals",
    "SettingsLayer",
    "SkillDefinition",
    "StoredFileError",
    "StoredProject",
    "StoredSession",
    "StoredSubagent",
    "StoredTask",
    "TranscriptEntry",
    "TypedPrompt",
    "Worktree",
]
