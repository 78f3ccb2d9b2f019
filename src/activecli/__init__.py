"""Drive the coding-agent CLIs that a user has installed, from asyncio, trio or blocking code."""

from typing import TYPE_CHECKING

from activecli._lazy import exports as _exports

if TYPE_CHECKING:
    from activecli._async.batch.batch import AsyncBatch as AsyncBatch
    from activecli._async.batch.batch import AsyncOutcomes as AsyncOutcomes
    from activecli._async.client.client import AsyncClient as AsyncClient
    from activecli._async.client.login import AsyncLoginSession as AsyncLoginSession
    from activecli._async.command.command import AsyncCommand as AsyncCommand
    from activecli._async.command.subscription import AsyncSubscription as AsyncSubscription
    from activecli._async.command.turn import AsyncTurn as AsyncTurn
    from activecli._async.pool.pool import AsyncPool as AsyncPool
    from activecli._contract import Capabilities as Capabilities
    from activecli._providers.acp.copilot.provider import Copilot as Copilot
    from activecli._providers.acp.gemini.provider import Gemini as Gemini
    from activecli._providers.acp.opencode.provider import OpenCode as OpenCode
    from activecli._providers.acp.provider import Acp as Acp
    from activecli._providers.acp.qwen.provider import Qwen as Qwen
    from activecli._providers.claude.provider import Claude as Claude
    from activecli._providers.codex.provider import Codex as Codex
    from activecli._sync.batch.batch import Batch as Batch
    from activecli._sync.batch.batch import Outcomes as Outcomes
    from activecli._sync.client.client import Client as Client
    from activecli._sync.client.login import LoginSession as LoginSession
    from activecli._sync.command.command import Command as Command
    from activecli._sync.command.subscription import Subscription as Subscription
    from activecli._sync.command.turn import Turn as Turn
    from activecli._sync.pool.pool import Pool as Pool
    from activecli.attachments import Attachment as Attachment
    from activecli.budget import BudgetTracker as BudgetTracker
    from activecli.cancel import CancelToken as CancelToken
    from activecli.errors import ActiveCliError as ActiveCliError
    from activecli.errors import AttachmentError as AttachmentError
    from activecli.errors import AuthError as AuthError
    from activecli.errors import BudgetExceededError as BudgetExceededError
    from activecli.errors import CheckpointError as CheckpointError
    from activecli.errors import CliExitedError as CliExitedError
    from activecli.errors import CliNotFoundError as CliNotFoundError
    from activecli.errors import ClosedError as ClosedError
    from activecli.errors import CommandFailedError as CommandFailedError
    from activecli.errors import ConflictError as ConflictError
    from activecli.errors import DangerousNotAllowedError as DangerousNotAllowedError
    from activecli.errors import DeadlineError as DeadlineError
    from activecli.errors import MaxTurnsError as MaxTurnsError
    from activecli.errors import OutputLimitError as OutputLimitError
    from activecli.errors import PlaceError as PlaceError
    from activecli.errors import RateLimitError as RateLimitError
    from activecli.errors import ResumeError as ResumeError
    from activecli.errors import RunCancelledError as RunCancelledError
    from activecli.errors import SessionBusyError as SessionBusyError
    from activecli.errors import StructuredOutputError as StructuredOutputError
    from activecli.errors import TurnFailedError as TurnFailedError
    from activecli.errors import TurnInFlightError as TurnInFlightError
    from activecli.errors import UnsupportedError as UnsupportedError
    from activecli.errors import VersionMismatchError as VersionMismatchError
    from activecli.errors import WorkingDirError as WorkingDirError
    from activecli.errors import WorktreeError as WorktreeError
    from activecli.events import BlockDiscardedEvent as BlockDiscardedEvent
    from activecli.events import CompactionEvent as CompactionEvent
    from activecli.events import ContextEvent as ContextEvent
    from activecli.events import Event as Event
    from activecli.events import FormEvent as FormEvent
    from activecli.events import LaggedEvent as LaggedEvent
    from activecli.events import NoticeEvent as NoticeEvent
    from activecli.events import PermissionRequestEvent as PermissionRequestEvent
    from activecli.events import PlanEvent as PlanEvent
    from activecli.events import ProviderChangedEvent as ProviderChangedEvent
    from activecli.events import Question as Question
    from activecli.events import QuestionEvent as QuestionEvent
    from activecli.events import QuotaEvent as QuotaEvent
    from activecli.events import QuotaWindow as QuotaWindow
    from activecli.events import RequestEvent as RequestEvent
    from activecli.events import RequestResolvedEvent as RequestResolvedEvent
    from activecli.events import ResultEvent as ResultEvent
    from activecli.events import RetryEvent as RetryEvent
    from activecli.events import SessionEvent as SessionEvent
    from activecli.events import SubagentEvent as SubagentEvent
    from activecli.events import TextDeltaEvent as TextDeltaEvent
    from activecli.events import TextEvent as TextEvent
    from activecli.events import ThinkingDeltaEvent as ThinkingDeltaEvent
    from activecli.events import ThinkingEvent as ThinkingEvent
    from activecli.events import Todo as Todo
    from activecli.events import TodoEvent as TodoEvent
    from activecli.events import ToolCallEvent as ToolCallEvent
    from activecli.events import ToolOutputEvent as ToolOutputEvent
    from activecli.events import ToolResultEvent as ToolResultEvent
    from activecli.events import TurnFailedEvent as TurnFailedEvent
    from activecli.events import UnknownEvent as UnknownEvent
    from activecli.events import UsageEvent as UsageEvent
    from activecli.integrations.notebook import load_ipython_extension as load_ipython_extension
    from activecli.jobs import BatchStats as BatchStats
    from activecli.jobs import Job as Job
    from activecli.jobs import JournalError as JournalError
    from activecli.jobs import Outcome as Outcome
    from activecli.permissions import Permissions as Permissions
    from activecli.places import Container as Container
    from activecli.places import Place as Place
    from activecli.places import Sandbox as Sandbox
    from activecli.places import Ssh as Ssh
    from activecli.provider import Provider as Provider
    from activecli.results import FileChange as FileChange
    from activecli.results import Model as Model
    from activecli.results import Result as Result
    from activecli.results import SlashCommand as SlashCommand
    from activecli.results import ToolCall as ToolCall
    from activecli.results import Usage as Usage
    from activecli.retry import RetryPolicy as RetryPolicy
    from activecli.sessions import SessionInfo as SessionInfo
    from activecli.sessions import StoredTurn as StoredTurn
    from activecli.status import AuthStatus as AuthStatus
    from activecli.status import McpServer as McpServer
    from activecli.status import Version as Version
    from activecli.subcommand import CommandOutput as CommandOutput
    from activecli.subcommand import RawCommand as RawCommand
    from activecli.subcommand import Subcommand as Subcommand
else:
    __all__, __getattr__, __dir__ = _exports(
        globals(),
        {
            "_async.batch.batch": "AsyncBatch AsyncOutcomes",
            "_async.client.client": "AsyncClient",
            "_async.command.command": "AsyncCommand",
            "_async.client.login": "AsyncLoginSession",
            "_async.command.subscription": "AsyncSubscription",
            "_async.command.turn": "AsyncTurn",
            "_async.pool.pool": "AsyncPool",
            "_contract": "Capabilities",
            "_providers.acp.copilot.provider": "Copilot",
            "_providers.acp.gemini.provider": "Gemini",
            "_providers.acp.opencode.provider": "OpenCode",
            "_providers.acp.provider": "Acp",
            "_providers.acp.qwen.provider": "Qwen",
            "_providers.claude.provider": "Claude",
            "_providers.codex.provider": "Codex",
            "_sync.batch.batch": "Batch Outcomes",
            "_sync.client.client": "Client",
            "_sync.command.command": "Command",
            "_sync.client.login": "LoginSession",
            "_sync.command.subscription": "Subscription",
            "_sync.command.turn": "Turn",
            "_sync.pool.pool": "Pool",
            "attachments": "Attachment",
            "budget": "BudgetTracker",
            "cancel": "CancelToken",
            "errors": """ActiveCliError AttachmentError AuthError BudgetExceededError CheckpointError CliExitedError
                CliNotFoundError ClosedError CommandFailedError ConflictError DangerousNotAllowedError DeadlineError
                MaxTurnsError OutputLimitError PlaceError RateLimitError ResumeError RunCancelledError
                SessionBusyError StructuredOutputError TurnFailedError TurnInFlightError UnsupportedError
                VersionMismatchError WorkingDirError WorktreeError""",
            "events": """BlockDiscardedEvent CompactionEvent ContextEvent Event FormEvent LaggedEvent NoticeEvent
                PermissionRequestEvent PlanEvent ProviderChangedEvent Question QuestionEvent QuotaEvent QuotaWindow
                RequestEvent RequestResolvedEvent ResultEvent RetryEvent SessionEvent SubagentEvent TextDeltaEvent
                TextEvent ThinkingDeltaEvent ThinkingEvent Todo TodoEvent ToolCallEvent ToolOutputEvent
                ToolResultEvent TurnFailedEvent UnknownEvent UsageEvent""",
            "integrations.notebook": "load_ipython_extension",
            "jobs": "BatchStats Job JournalError Outcome",
            "permissions": "Permissions",
            "places": "Container Place Sandbox Ssh",
            "provider": "Provider",
            "results": "FileChange Model Result SlashCommand ToolCall Usage",
            "retry": "RetryPolicy",
            "sessions": "SessionInfo StoredTurn",
            "status": "AuthStatus McpServer Version",
            "subcommand": "CommandOutput RawCommand Subcommand",
        },
    )
