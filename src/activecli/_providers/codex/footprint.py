"""What Codex keeps on a disk and needs in a place. Every sandbox reads this, so it imports little."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from posixpath import join
from typing import TYPE_CHECKING, Any

from activecli._footprint import Folder, Footprint

if TYPE_CHECKING:
    from activecli.adapter import Files

_SETTINGS = "config.toml", "*.config.toml", "hooks.json"
_PASSED = "AGENTS.md", "AGENTS.override.md", "rules", "prompts", "agents", "hooks"


class CodexFootprint(Footprint):
    protected = ".codex", ".agents"
    in_home = (".agents/skills",)
    managed = ("/etc/codex",)
    model_settings = "model_providers", "openai_base_url", "chatgpt_base_url"
    prefixes = ("CODEX_",)
    folder_variables = ("CODEX_HOME",)
    file_variables = ("CODEX_CA_CERTIFICATE",)
    login = ("login",)
    has_sandboxes = True

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        path = environ.get("CODEX_HOME") or join(environ["HOME"], ".codex")
        return [Folder(path, _SETTINGS, _PASSED, ("skills",), ("auth.json",))]

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.codex import reach

        return reach.variables(reach.users_config(files, environ, options, args))

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        from activecli._providers.codex import reach

        return reach.endpoints(reach.users_config(files, environ, options, args), environ)


FOOTPRINT = CodexFootprint()
