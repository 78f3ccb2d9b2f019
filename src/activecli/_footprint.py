"""What a CLI keeps on a disk and needs from outside. A place learns all that differs between CLIs from this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from activecli._files import Files
    from activecli._wire import Json


class Folder(msgspec.Struct, frozen=True):
    """A folder of a CLI's. A sandbox has one of its own in its place, and passes in only what is named here."""

    path: str
    settings: tuple[str, ...] = ()
    """JSON or TOML files that are passed in less their secrets. `*` is any text. The first is there even if empty."""
    passed: tuple[str, ...] = ()
    """Passed in as they are. What the agent makes under such a name is gone at the next start."""
    borrowed: tuple[str, ...] = ()
    """Passed in if the user has them, and else the CLI's to make."""
    logins: tuple[str, ...] = ()
    """Files that all projects share, the one with the token first. The user's own are never passed in."""
    cleared: tuple[str, ...] = ()
    """Never passed in, and gone at the next start."""
    optional: bool = False
    """The sandbox has it only if the user does."""


class Record(msgspec.Struct, frozen=True):
    """A JSON file that has the user's decisions, and that the CLI has to write. Each start gets a fresh copy."""

    source: str
    """The path of the user's."""
    name: str
    """Its name in the sandbox, in the CLI's first folder."""
    trim: Callable[[Json, Sequence[str]], Json]
    """What the copy has of the user's, given the project's folders. It leaves out the login and other projects."""
    login_keys: tuple[str, ...] = ()
    """The keys that belong to the sandbox's login."""


class Footprint:
    """Subclass it, and set an instance as `Provider.footprint`. Paths are those of Linux.

    With this one, a CLI in a place inherits no key and reaches no host, and a sandbox's whole home folder is its state.
    """

    protected: tuple[str, ...] = ()
    """Names in a project, in lower case, under which it finds something to run. No agent may write them unasked."""
    in_home: tuple[str, ...] = ()
    """What it reads in the home folder, outside its own folders."""
    above_project: tuple[str, ...] = ()
    """What it reads in the folders above the project."""
    in_main_checkout: tuple[str, ...] = ()
    """What it reads in a repository's own checkout, when it runs in a worktree."""
    lists_project: bool = False
    """Whether it notes the names of the project's files for its model as it starts, and not at the first prompt."""
    managed: tuple[str, ...] = ()
    """An administrator's settings, which a container gets from this machine."""
    root_owned: tuple[str, ...] = ()
    """An administrator's settings that it obeys only if root owns them, which is never so in a sandbox."""
    model_settings: tuple[str, ...] = ()
    """The keys at the top of its settings that lead to its model. They keep their secrets."""

    prefixes: tuple[str, ...] = ()
    """How the names of its variables start. A file that one of them names has to be in the place."""
    folder_variables: tuple[str, ...] = ()
    """Variables that move its folders."""
    file_variables: tuple[str, ...] = ()
    """Variables that name a file or a folder, which a sandbox then gets."""
    settings_variables: tuple[str, ...] = ()
    """Variables that name a settings file, or a folder like its main one. A sandbox gets it less its secrets."""
    path_options: tuple[str, ...] = ()
    """The provider's options that name paths to read."""
    log_options: tuple[str, ...] = ()
    """The provider's options that name a file to write."""

    login: tuple[str, ...] | None = None
    """The arguments with which it logs in on a terminal, or `None` if it takes only a key."""
    login_hint: str = ""
    """Shown before that."""
    has_sandboxes: bool = False
    """Whether it runs Codex's sandbox helper, which has to end before the CLI is killed."""

    def folders(self, environ: Mapping[str, str]) -> Sequence[Folder]:
        """Where it keeps its state, the main one first. `environ` has `HOME`."""
        return ()

    def variables(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        """The variables that it inherits in a place. A `*` stands for any text, but lets in only harmless values."""
        return ()

    def endpoints(
        self, files: Files, environ: Mapping[str, str], options: Mapping[str, Any], args: Sequence[str]
    ) -> Iterable[str]:
        """The URLs of its model and of its login's renewal, by the user's own settings and not a project's."""
        return ()

    # Few CLIs need the rest.

    def obstacle(self, options: Mapping[str, Any]) -> str | None:
        """Why these options cannot work in a place, with the cure."""
        return None

    def added_variables(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """What it needs to keep all its state in its folders."""
        return {}

    def record(self, files: Files, environ: Mapping[str, str]) -> Record | None:
        return None

    def named_paths(self, settings: Json) -> Iterable[str]:
        """The files and folders of rules that a settings file names. A sandbox gets them too."""
        return ()

    def login_settings(self, settings: Json, environ: Mapping[str, str], *, logging_in: bool) -> Json:
        """What to lay over its first settings file, when the sandbox has a login or is making one."""
        return {}

    def needs_gitignore(self, folders: Sequence[str], environ: Mapping[str, str]) -> Iterable[str]:
        """Where it stops if it cannot write a `.gitignore`, given the project and the folders above it."""
        return ()
