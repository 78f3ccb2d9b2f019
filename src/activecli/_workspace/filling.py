"""Makes a copy of a checkout, for a batch's job or for a command."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from activecli._snapshot.git import Git
from activecli._snapshot.listing import Listing
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.store import Store, stamp
from activecli._workspace import copying, git_view
from activecli._workspace.checkout import Start
from activecli._workspace.tracking import Index

_log = logging.getLogger("activecli")


def fill(
    store: Store,
    repository: Repository,
    listing: Listing,
    path: Path,
    attachments: Sequence[str] = (),
    withheld: Sequence[str] = (),
) -> Start:
    """Copy what is listed to the new folder `path`, whose name the repository records it under.

    The paths in `attachments` are copied even if git ignores them, and the files in `withheld` are never copied.
    """
    git, root, record = store.git, repository.root, repository.common_dir / "worktrees" / path.name
    wanted, left = copying.names_in(root, attachments), set(copying.names_in(root, withheld))
    path.mkdir()
    attached = copying.attached(git, root, listing, wanted)
    included = _copy(git, root, path, listing, attached, left)
    places = {top: (nested, path / top / ".git") for top, nested in listing.repositories.items() if top}
    ignored_repositories = list(_repositories_among(git, root, attached))
    histories = {}
    for nested, git_dir in *places.values(), *((found, path / name) for found, name in ignored_repositories):
        git_view.imitate(git, nested, git_dir.parent)
        histories[git_dir.relative_to(path).as_posix()] = git_view.history(git_dir)
    git_view.link(git, repository, path, record)
    indexes = {top: Index.of(*place) for top, place in {**places, "": (repository, record)}.items()}
    # The copy is read and not the original, which the user may be editing.
    base = store.take_listed(path, Listing(git, path, listing.scope, listing.files))
    links = [name for name, entry in base.files.items() if stat.S_ISLNK(entry.mode)]
    links += (name for name in included if os.path.islink(path / name))
    retargeted = copying.retarget(root, path, links, wanted)
    return Start(
        base=base,
        head=repository.head,
        indexes=indexes,
        ignored=set(listing.ignored),
        withheld=left,
        included={name: stamp(os.lstat(path / name)) for name in included},
        retargeted=retargeted,
        histories=histories,
        ignored_repositories=[name for _, name in ignored_repositories],
    )


def _copy(git: Git, root: Path, path: Path, listing: Listing, attached: list[str], withheld: set[str]) -> list[str]:
    """Copy the folders and files, and return the ignored files among them. What cannot be read joins `withheld`."""
    with_ignored = {name.rstrip("/").rpartition("/")[0] + "/" for name in listing.ignored}
    folders = {*listing.folders} - with_ignored  # An empty `.venv` would pass for a broken one.
    for folder in *folders, *(name for name in attached if name.endswith("/")):
        (path / folder).mkdir(parents=True, exist_ok=True)
    ignored = {name for name in attached if not name.endswith(("/", "/.git"))}
    ignored.update(copying.included(git, root, listing))
    names = [name for name in (*listing.files, *ignored) if name not in withheld]
    unread = copying.copy_files(git, root, path, names)
    withheld.update(unread)
    unread += (name for name in listing.unfit if name.endswith("/"))
    unread += (name for name in attached if name.endswith("/") and not os.access(root / name, os.R_OK))
    if unread:
        _log.warning("a worktree of %s lacks what cannot be read: %s", root, ", ".join(unread[:10]))
    return [name for name in ignored if os.path.lexists(path / name)]


def _repositories_among(git: Git, root: Path, names: list[str]) -> Iterator[tuple[Repository, str]]:
    """Each of the names that is a repository's `.git`, after that repository."""
    for name in (name for name in names if name.endswith("/.git")):
        with suppress(NoRepositoryError):
            folder = (root / name).parent
            if (found := Repository.find(git, folder)).root == folder:
                yield found, name
