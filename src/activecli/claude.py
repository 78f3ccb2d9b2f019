"""All of Claude Code: queries, sessions, its subcommands and its state on disk."""

from typing import TYPE_CHECKING

from activecli._lazy import exports as _exports

if TYPE_CHECKING:
    from activecli._async.claude.dangerous import AsyncDangerousClient as AsyncDangerousClient
    from activecli._async.claude.duplex import AsyncConversation as AsyncConversation
    from activecli._async.claude.duplex import AsyncDuplexSession as AsyncDuplexSession
    from activecli._async.claude.session import AsyncSession as AsyncSession
    from activecli._claude.ledger import ExitStatus as ExitStatus
    from activecli._claude.query import QueryCommand as QueryCommand
    from activecli._claude.query import QueryOptions as QueryOptions
    from activecli._providers.claude.home.activity import BackgroundJob as BackgroundJob
    from activecli._providers.claude.home.activity import JobEvent as JobEvent
    from activecli._providers.claude.home.activity import RunningSession as RunningSession
    from activecli._providers.claude.home.activity import StoredTask as StoredTask
    from activecli._providers.claude.home.activity import TypedPrompt as TypedPrompt
    from activecli._providers.claude.home.definitions import AgentDefinition as AgentDefinition
    from activecli._providers.claude.home.definitions import CommandDefinition as CommandDefinition
    from activecli._providers.claude.home.definitions import Note as Note
    from activecli._providers.claude.home.definitions import SkillDefinition as SkillDefinition
    from activecli._providers.claude.home.files import NotStoredError as NotStoredError
    from activecli._providers.claude.home.files import StoredFileError as StoredFileError
    from activecli._providers.claude.home.home import ClaudeHome as ClaudeHome
    from activecli._providers.claude.home.projects import StoredProject as StoredProject
    from activecli._providers.claude.home.sessions import StoredSession as StoredSession
    from activecli._providers.claude.home.sessions import StoredSubagent as StoredSubagent
    from activecli._providers.claude.home.settings import SettingsLayer as SettingsLayer
    from activecli._providers.claude.home.transcript import SessionTotals as SessionTotals
    from activecli._providers.claude.home.transcript import TranscriptEntry as TranscriptEntry
    from activecli._providers.claude.home.worktrees import Worktree as Worktree
    from activecli._providers.claude.hooks import Hook as Hook
    from activecli._providers.claude.mcp_config import McpConfigBuilder as McpConfigBuilder
    from activecli._providers.claude.mcp_config import TempMcpConfig as TempMcpConfig
    from activecli._providers.claude.subcommands.auth import AuthLoginCommand as AuthLoginCommand
    from activecli._providers.claude.subcommands.auth import AuthLogoutCommand as AuthLogoutCommand
    from activecli._providers.claude.subcommands.auth import AuthStatusCommand as AuthStatusCommand
    from activecli._providers.claude.subcommands.auth import SetupTokenCommand as SetupTokenCommand
    from activecli._providers.claude.subcommands.auth import auth_strategy as auth_strategy
    from activecli._providers.claude.subcommands.background import AgentsCommand as AgentsCommand
    from activecli._providers.claude.subcommands.background import AttachCommand as AttachCommand
    from activecli._providers.claude.subcommands.background import LogsCommand as LogsCommand
    from activecli._providers.claude.subcommands.background import RespawnCommand as RespawnCommand
    from activecli._providers.claude.subcommands.background import RmCommand as RmCommand
    from activecli._providers.claude.subcommands.background import StopCommand as StopCommand
    from activecli._providers.claude.subcommands.mcp import McpAddCommand as McpAddCommand
    from activecli._providers.claude.subcommands.mcp import McpAddFromDesktopCommand as McpAddFromDesktopCommand
    from activecli._providers.claude.subcommands.mcp import McpAddJsonCommand as McpAddJsonCommand
    from activecli._providers.claude.subcommands.mcp import McpGetCommand as McpGetCommand
    from activecli._providers.claude.subcommands.mcp import McpListCommand as McpListCommand
    from activecli._providers.claude.subcommands.mcp import McpLoginCommand as McpLoginCommand
    from activecli._providers.claude.subcommands.mcp import McpLogoutCommand as McpLogoutCommand
    from activecli._providers.claude.subcommands.mcp import McpRemoveCommand as McpRemoveCommand
    from activecli._providers.claude.subcommands.mcp import (
        McpResetProjectChoicesCommand as McpResetProjectChoicesCommand,
    )
    from activecli._providers.claude.subcommands.mcp import McpServeCommand as McpServeCommand
    from activecli._providers.claude.subcommands.plugins import MarketplaceAddCommand as MarketplaceAddCommand
    from activecli._providers.claude.subcommands.plugins import MarketplaceListCommand as MarketplaceListCommand
    from activecli._providers.claude.subcommands.plugins import MarketplaceRemoveCommand as MarketplaceRemoveCommand
    from activecli._providers.claude.subcommands.plugins import MarketplaceUpdateCommand as MarketplaceUpdateCommand
    from activecli._providers.claude.subcommands.plugins import PluginConfigureCommand as PluginConfigureCommand
    from activecli._providers.claude.subcommands.plugins import PluginDetailsCommand as PluginDetailsCommand
    from activecli._providers.claude.subcommands.plugins import PluginDisableCommand as PluginDisableCommand
    from activecli._providers.claude.subcommands.plugins import PluginEnableCommand as PluginEnableCommand
    from activecli._providers.claude.subcommands.plugins import PluginInitCommand as PluginInitCommand
    from activecli._providers.claude.subcommands.plugins import PluginInstallCommand as PluginInstallCommand
    from activecli._providers.claude.subcommands.plugins import PluginListCommand as PluginListCommand
    from activecli._providers.claude.subcommands.plugins import PluginPruneCommand as PluginPruneCommand
    from activecli._providers.claude.subcommands.plugins import PluginTagCommand as PluginTagCommand
    from activecli._providers.claude.subcommands.plugins import PluginUninstallCommand as PluginUninstallCommand
    from activecli._providers.claude.subcommands.plugins import PluginUpdateCommand as PluginUpdateCommand
    from activecli._providers.claude.subcommands.plugins import PluginValidateCommand as PluginValidateCommand
    from activecli._providers.claude.subcommands.records import ActiveSession as ActiveSession
    from activecli._providers.claude.subcommands.records import AutoModeRules as AutoModeRules
    from activecli._providers.claude.subcommands.records import Finding as Finding
    from activecli._providers.claude.subcommands.records import Marketplace as Marketplace
    from activecli._providers.claude.subcommands.records import Plugin as Plugin
    from activecli._providers.claude.subcommands.records import PluginChange as PluginChange
    from activecli._providers.claude.subcommands.records import PluginOptions as PluginOptions
    from activecli._providers.claude.subcommands.records import ValidationReport as ValidationReport
    from activecli._providers.claude.subcommands.upkeep import AutoModeConfigCommand as AutoModeConfigCommand
    from activecli._providers.claude.subcommands.upkeep import AutoModeCritiqueCommand as AutoModeCritiqueCommand
    from activecli._providers.claude.subcommands.upkeep import AutoModeDefaultsCommand as AutoModeDefaultsCommand
    from activecli._providers.claude.subcommands.upkeep import AutoModeResetCommand as AutoModeResetCommand
    from activecli._providers.claude.subcommands.upkeep import DoctorCommand as DoctorCommand
    from activecli._providers.claude.subcommands.upkeep import ImportCommand as ImportCommand
    from activecli._providers.claude.subcommands.upkeep import InstallCommand as InstallCommand
    from activecli._providers.claude.subcommands.upkeep import PurgeCommand as PurgeCommand
    from activecli._providers.claude.subcommands.upkeep import UltrareviewCommand as UltrareviewCommand
    from activecli._providers.claude.subcommands.upkeep import UpdateCommand as UpdateCommand
    from activecli._providers.claude.tool_pattern import ToolPattern as ToolPattern
    from activecli._sync.claude.dangerous import DangerousClient as DangerousClient
    from activecli._sync.claude.duplex import Conversation as Conversation
    from activecli._sync.claude.duplex import DuplexSession as DuplexSession
    from activecli._sync.claude.session import Session as Session
    from activecli.status import McpServer as McpServer
    from activecli.subcommand import RawCommand as RawCommand
else:
    __all__, __getattr__, __dir__ = _exports(
        globals(),
        {
            "_async.claude.duplex": "AsyncConversation AsyncDuplexSession",
            "_async.claude.dangerous": "AsyncDangerousClient",
            "_async.claude.session": "AsyncSession",
            "_providers.claude.home.activity": "BackgroundJob JobEvent RunningSession StoredTask TypedPrompt",
            "_providers.claude.home.definitions": "AgentDefinition CommandDefinition Note SkillDefinition",
            "_providers.claude.home.files": "NotStoredError StoredFileError",
            "_providers.claude.home.home": "ClaudeHome",
            "_providers.claude.home.projects": "StoredProject",
            "_providers.claude.home.sessions": "StoredSession StoredSubagent",
            "_providers.claude.home.settings": "SettingsLayer",
            "_providers.claude.home.transcript": "SessionTotals TranscriptEntry",
            "_providers.claude.home.worktrees": "Worktree",
            "_providers.claude.hooks": "Hook",
            "_claude.ledger": "ExitStatus",
            "_providers.claude.mcp_config": "McpConfigBuilder TempMcpConfig",
            "_claude.query": "QueryCommand QueryOptions",
            "_providers.claude.subcommands.auth": """AuthLoginCommand AuthLogoutCommand AuthStatusCommand
                SetupTokenCommand auth_strategy""",
            "_providers.claude.subcommands.background": """AgentsCommand AttachCommand LogsCommand RespawnCommand
                RmCommand StopCommand""",
            "_providers.claude.subcommands.mcp": """McpAddCommand McpAddFromDesktopCommand McpAddJsonCommand
                McpGetCommand McpListCommand McpLoginCommand McpLogoutCommand McpRemoveCommand
                McpResetProjectChoicesCommand McpServeCommand""",
            "_providers.claude.subcommands.plugins": """MarketplaceAddCommand MarketplaceListCommand
                MarketplaceRemoveCommand MarketplaceUpdateCommand PluginConfigureCommand PluginDetailsCommand
                PluginDisableCommand PluginEnableCommand PluginInitCommand PluginInstallCommand PluginListCommand
                PluginPruneCommand PluginTagCommand PluginUninstallCommand PluginUpdateCommand PluginValidateCommand""",
            "_providers.claude.subcommands.records": """ActiveSession AutoModeRules Finding Marketplace Plugin
                PluginChange PluginOptions ValidationReport""",
            "_providers.claude.subcommands.upkeep": """AutoModeConfigCommand AutoModeCritiqueCommand
                AutoModeDefaultsCommand AutoModeResetCommand DoctorCommand ImportCommand InstallCommand PurgeCommand
                UltrareviewCommand UpdateCommand""",
            "_providers.claude.tool_pattern": "ToolPattern",
            "_sync.claude.duplex": "Conversation DuplexSession",
            "_sync.claude.dangerous": "DangerousClient",
            "_sync.claude.session": "Session",
            "status": "McpServer",
            "subcommand": "RawCommand",
        },
    )
