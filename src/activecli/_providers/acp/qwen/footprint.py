"""What Qwen Code keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint

if TYPE_CHECKING:
    from activecli.adapter import Files

_PASSED = (
    *("QWEN.md", "AGENTS.md", "rules", "trustedFolders.json", "mcpApprovals.json"),
    *("commands", "agents", "skills", "hooks", "extensions", "workflows", "output-styles"),
)


class QwenFootprint(Footprint):
    protected = ".qwen", ".agents", ".env", ".mcp.json"
    in_home = (".agents/skills",)
    lists_project = True
    managed = "/etc/qwen-code/settings.json", "/etc/qwen-code/system-defaults.json"
    model_settings = "modelProviders", "security", "env"
    prefixes = ("QWEN_",)
    folder_variables = "QWEN_HOME", "QWEN_RUNTIME_DIR"
    file_variables = "QWEN_CODE_TRUSTED_FOLDERS_PATH", "QWEN_CODE_MCP_APPROVALS_PATH", "QWEN_SYSTEM_MD"
    settings_variables = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        path = environ.get("QWEN_HOME") or join(environ["HOME"], ".qwen")
        sessions = [Folder(runtime)] if (runtime := environ.get("QWEN_RUNTIME_DIR")) else []
        return [Folder(path, ("settings.json",), _PASSED, cleared=(".env", "updates")), *sessions]

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.qwen import reach

        return reach.variables(files, environ)

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.acp.qwen import reach

        return reach.endpoints(files, environ)


FOOTPRINT = QwenFootprint()
