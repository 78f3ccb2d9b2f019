"""Drive the coding-agent CLIs that a user has installed, from asyncio, trio or blocking code."""

from typing import TYPE_CHECKING

from activecli._lazy import exports as _exports

if TYPE_CHECKING:
    from activecli._async.batch import AsyncBatch as AsyncBatch
    from activecli._async.batch import AsyncOutcomes as AsyncOutcomes
    from activecli._async.client import AsyncClient as AsyncClient
    from activecli._async.command import AsyncCommand as AsyncCommand
    from activecli._async.login import AsyncLoginSession as AsyncLoginSession
    from activecli._async.subscription import AsyncSubscription as AsyncSubscription
    from activecli._async.turn import AsyncTurn as AsyncTurn
    from activecli._providers.acp import Acp as Acp
    from activecli._providers.acp import Gemini as Gemini
    from activecli._providers.acp import OpenCode as OpenCode
    from activecli._providers.claude import Claude as Claude
    from activecli._providers.codex import Codex as Codex
    from activecli._sync.batch import Batch as Batch
    from activecli._sync.batch import Outcomes as Outcomes
    from activecli._sync.client import Client as Client
    from activecli._sync.command import Command as Command
    from activecli._sync.login import LoginSession as LoginSession
    from activecli._sync.subscription import Subscription as Subscription
    from activecli._sync.turn import Turn as Turn
    from activecli.attachments import Attachment as Attachment
    from activecli.budget import BudgetTracker as BudgetTracker
    from activecli.cancel import CancelToken as CancelToken
    from activecli.errors import *  # noqa: F403
    from activecli.events import *  # noqa: F403
    from activecli.integrations.notebook import load_ipython_extension as load_ipython_extension
    from activecli.jobs import BatchStats as BatchStats
    from activecli.jobs import Job as Job
    from activecli.jobs import JournalError as JournalError
    from activecli.jobs import Outcome as Outcome
    from activecli.jobs import WorktreeError as WorktreeError
    from activecli.permissions import Permissions as Permissions
    from activecli.provider import Capabilities as Capabilities
    from activecli.provider import Provider as Provider
    from activecli.results import Model as Model
    from activecli.results import Result as Result
    from activecli.results import ToolCall as ToolCall
    from activecli.results import Usage as Usage
    from activecli.retry import RetryPolicy as RetryPolicy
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
            "_async.batch": "AsyncBatch AsyncOutcomes",
            "_async.client": "AsyncClient",
            "_async.command": "AsyncCommand",
            "_async.login": "AsyncLoginSession",
            "_async.subscription": "AsyncSubscription",
            "_async.turn": "AsyncTurn",
            "_providers.acp": "Acp Gemini OpenCode",
            "_providers.claude": "Claude",
            "_providers.codex": "Codex",
            "_sync.batch": "Batch Outcomes",
            "_sync.client": "Client",
            "_sync.command": "Command",
            "_sync.login": "LoginSession",
            "_sync.subscription": "Subscription",
            "_sync.turn": "Turn",
            "attachments": "Attachment",
            "budget": "BudgetTracker",
            "cancel": "CancelToken",
            "errors": """ActiveCliError AttachmentError AuthError BudgetExceededError CliExitedError CliNotFoundError
                ClosedError CommandFailedError DangerousNotAllowedError DeadlineError MaxTurnsError OutputLimitError
                RateLimitError ResumeError RunCancelledError SessionBusyError StructuredOutputError TurnFailedError
                TurnInFlightError UnsupportedError VersionMismatchError WorkingDirError""",
            "events": """BlockDiscardedEvent Event LaggedEvent PermissionRequestEvent PlanEvent Question QuestionEvent
                RequestEvent RequestResolvedEvent ResultEvent RetryEvent SessionEvent TextDeltaEvent TextEvent
                ThinkingDeltaEvent ThinkingEvent ToolCallEvent ToolResultEvent TurnFailedEvent UnknownEvent""",
            "integrations.notebook": "load_ipython_extension",
            "jobs": "BatchStats Job JournalError Outcome WorktreeError",
            "permissions": "Permissions",
            "provider": "Capabilities Provider",
            "results": "Model Result ToolCall Usage",
            "retry": "RetryPolicy",
            "status": "AuthStatus McpServer Version",
            "subcommand": "CommandOutput RawCommand Subcommand",
        },
    )
