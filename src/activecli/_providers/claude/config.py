"""The user's own record in Claude Code: which folders they trust, and which API keys they approved. It reads files."""

from __future__ import annotations

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from activecli import _wire
from activecli._providers.project import in_main_checkout, repository_root
from activecli.adapter import Files, Json, RefusedFile, Setup, as_object

_LARGEST_RECORD = 1 << 28
_KEY_ENDING = 20  # The CLI remembers an approved key by this many of its last characters.


def read_text(machine: Files, path: str | Path, limit: int) -> str | None:
    """A file's text, or `None` if it is missing or no regular file. Raises `OSError` if it cannot be read whole."""
    if not machine.isfile(path):
        return None
    try:
        data = machine.read(path, limit)
    except RefusedFile:
        raise OSError(f"it is larger than {limit >> 20} MiB") from None
    # Windows PowerShell saves UTF-16, and the CLI loads files that are saved so.
    return data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", "replace")


def read_object(machine: Files, path: Path, limit: int) -> Json:
    """The JSON object in a file. It is empty if there is none."""
    try:
        return as_object(_wire.loads((read_text(machine, path, limit) or "{}").encode()))
    except OSError:
        return {}


def config_folder(setup: Setup, environ: Mapping[str, str]) -> str:
    folder = environ.get("CLAUDE_CONFIG_DIR") or os.path.join(setup.machine.home(environ), ".claude")
    return os.path.join(setup.working_dir, folder)


def up_to_root(machine: Files, folder: Path) -> list[Path]:
    """A real path and its parents, as far as the root of its repository if it is in one."""
    root, chain = repository_root(machine, folder), [folder, *folder.parents]
    return chain[: chain.index(root) + 1] if root in chain else chain


class UserConfig:
    """What `.claude.json` says, for a CLI with this environment and working directory."""

    def __init__(self, setup: Setup, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.machine = machine = setup.machine
        self.home = machine.resolve(machine.home(environ))
        self.folder = machine.resolve(config_folder(setup, environ))
        self.working_dir = machine.resolve(setup.working_dir)
        self.chain = up_to_root(machine, self.working_dir)
        main = in_main_checkout(machine, setup.working_dir)
        self.main_chain = self.chain if main == self.working_dir else up_to_root(machine, main)
        """As `chain`, but for a linked worktree, in the repository's own checkout."""
        self.in_repository = machine.exists(self.chain[-1] / ".git")
        self.root = self.chain[-1] if self.in_repository else self.working_dir
        """Where the CLI takes the project to begin."""
        # A repository of dotfiles in the home folder, or a stray `.git`, does not make one project of all below it.
        genuine = machine.isfile(self.root / ".git") or machine.exists(self.root / ".git" / "HEAD")
        self.boundary = self.root if genuine and not self.home.is_relative_to(self.root) else self.working_dir
        """The folder that a note of the project's may not lead out of."""
        self.main_root = self.main_chain[-1] if self.in_repository else self.working_dir
        path = self.folder / ".config.json"  # The CLI prefers this older name, if the file is there.
        if not machine.exists(path):
            path = (self.folder if environ.get("CLAUDE_CONFIG_DIR") else self.home) / ".claude.json"
        self._record = read_object(machine, path, _LARGEST_RECORD)

    def trusts_folder(self) -> bool:
        """Whether the CLI would start here with no question. A parent's trust does not reach into a repository."""
        return any(self._entry(path).get("hasTrustDialogAccepted") is True for path in {*self.chain, *self.main_chain})

    def project_entry(self) -> Json:
        """What the CLI keeps about this project."""
        return self._entry(self.main_root)

    def local_servers(self) -> Json:
        """The MCP servers that the user added for this project alone, and has not turned off."""
        entry = self.project_entry()
        off = entry.get("disabledMcpServers")
        servers = as_object(entry.get("mcpServers")).items()
        return {name: server for name, server in servers if not (isinstance(off, list) and name in off)}

    def passes_over_key(self) -> bool:
        """Whether the CLI in a terminal would use the user's login, and not the `ANTHROPIC_API_KEY` that is set."""
        key = self._environ.get("ANTHROPIC_API_KEY", "").strip()
        approved = as_object(self._record.get("customApiKeyResponses")).get("approved")
        if not key or (isinstance(approved, list) and key[-_KEY_ENDING:] in approved):
            return False
        if any(self._environ.get(f"CLAUDE_CODE_OAUTH_TOKEN{how}") for how in ("", "_FILE_DESCRIPTOR")):
            return True
        # Reading the keychain can open a dialog. The account's description is kept from login until logout.
        on_mac = self.machine.platform == "darwin"
        if self._record.get("primaryApiKey") or (on_mac and self._record.get("oauthAccount")):
            return True
        return bool(read_object(self.machine, self.folder / ".credentials.json", _LARGEST_RECORD).get("claudeAiOauth"))

    def _entry(self, folder: Path) -> Json:
        name = folder.as_posix()
        projects = as_object(self._record.get("projects"))
        if name not in projects and not name.isascii():
            from unicodedata import normalize

            # The CLI composes accents in a name, which is sound only where both spellings are one folder.
            ours, theirs = map(self.machine.stat, (name, composed := normalize("NFC", name)))
            if ours and theirs and os.path.samestat(ours, theirs):
                name = composed
        return as_object(projects.get(name))
