"""Claude Code's `SessionStore`. The CLI has no request for any of this, so it works on the transcripts."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from activecli._providers.claude.config import config_folder
from activecli._providers.claude.home import files, sessions
from activecli._providers.claude.home.branch import Branch
from activecli._providers.claude.home.ends import is_bare_command, one_line_preview
from activecli._providers.claude.home.projects import shares_slug, slug_on
from activecli._providers.claude.home.sessions import StoredSession
from activecli._providers.claude.options import is_uuid
from activecli._wire import Json, as_objects, one_line
from activecli.adapter import Files, SessionStore, Setup, StoreAccess
from activecli.errors import ResumeError, RunCancelledError
from activecli.sessions import SessionInfo, StoredTurn

_KEPT_BY_ID = "tasks", "file-history", "session-env"
_MOST_COPIES = 1000
_OWN_WORDS = "These turns of this conversation", "<activecli-note>"


def find(disk: Files, root: str, working_dir: str, session_id: str) -> Path | None:
    """A session's transcript. As for the CLI, the project's own copy comes first, and then the one written last."""
    if not is_uuid(session_id):
        return None
    projects, name = Path(root, "projects"), session_id + sessions.SUFFIX
    if disk.isfile(own := projects / slug_on(disk, working_dir) / name):
        return own
    copies = _transcripts(disk, (projects / path for path in disk.glob(projects, f"*/{name}", _MOST_COPIES)))
    return Path(copies[0][2]) if copies else None


def _transcripts(disk: Files, paths: Iterable[Path]) -> list[sessions.Found]:
    """Those that are regular files, newest first."""
    statuses = ((path, status) for path in paths if (status := disk.stat(path)) and stat.S_ISREG(status.st_mode))
    return sorted(((status.st_mtime, path.name, str(path), status) for path, status in statuses), reverse=True)


class ClaudeStore(SessionStore):
    def __init__(self, access: StoreAccess) -> None:
        super().__init__(access)
        self._disk = access.files
        self._root = config_folder(Setup(working_dir=access.working_dir, machine=access.files), access.environ)
        self._real_dir = access.files.realpath(access.working_dir)
        self._folder = Path(self._root, "projects", slug_on(access.files, access.working_dir))

    def sessions(self, limit: int | None) -> list[SessionInfo]:
        listed = (
            SessionInfo(id=one.id, provider="claude", title=one.title, preview=preview, modified=one.modified)
            for one in self._own()
            if (preview := _preview(self._disk, one)) is not None
        )
        return list(islice(listed, limit))

    def resolve(self, name: str) -> str:
        if is_uuid(name):
            return name
        wanted = name.strip().lower()
        named = [one.id for one in self._own() if (one.title or "").strip().lower() == wanted]
        return named[0] if len(named) == 1 else name

    def read(self, session_id: str) -> list[StoredTurn]:
        from activecli._providers.claude.home.turns import read_turns

        return read_turns(self._branch(session_id).records())

    def rename(self, session_id: str, title: str) -> None:
        from activecli._providers.claude.home.portable import LONGEST_TITLE

        if len(title) > LONGEST_TITLE:
            raise ValueError(f"the title has {len(title):,} characters, and Claude Code can keep {LONGEST_TITLE:,}")
        path = self._path(session_id)
        line = one_line({"type": "custom-title", "customTitle": title, "sessionId": session_id}) + b"\n"
        with _changing(path):
            status = self._disk.stat(path)
            with self._disk.open(path, 0) as file:
                file.seek(max(0, status.st_size - 1) if status else 0)
                is_whole = file.read(1) in (b"", b"\n")
            self._disk.append(path, line if is_whole else b"\n" + line)

    def delete(self, session_id: str) -> None:
        path = self._path(session_id)
        with _changing(path):
            self._disk.remove(path)
            folders = [path.with_suffix("")]
            if self._find(session_id) is None:  # A copy in another project shares these.
                folders += (Path(self._root, name, session_id) for name in _KEPT_BY_ID)
            for folder in folders:
                if not self._disk.isfile(folder) or self._disk.islink(folder):
                    self._disk.remove(folder)

    def export(self, session_id: str) -> Json:
        from activecli._providers.claude.home import portable

        return portable.export(self._branch(session_id))

    def cut(self, exported: Json, anchor: str) -> Json | None:
        records = as_objects(exported.get("records"))
        end = next((at for at, record in enumerate(records, 1) if record.get("uuid") == anchor), None)
        return None if end is None else {"records": records[:end], "titles": {}}

    def restore(self, session_id: str, exported: Json) -> str:
        from uuid import uuid4

        from activecli._providers.claude.home import portable

        if not is_uuid(session_id):
            raise ValueError(f"{session_id!r:.80} is not the id of a session of Claude Code's")
        records, titles = portable.checked(exported)
        leaf = {"type": "last-prompt", "leafUuid": records[-1]["uuid"], "explicit": True}
        with _changing(self._folder):
            if path := self._find(session_id):
                standing = portable.compare(stored := Branch(self._disk, path), records)
                if standing == "has all":
                    return session_id
                new = (record for record in records if record["uuid"] not in stored.links)
                if standing == "is older" and portable.write(self._disk, path, [*new, *titles, leaf], extend=True):
                    return session_id
                session_id = str(uuid4())
            whole = [*records, *titles, leaf]
            while not portable.write(self._disk, self._folder / f"{session_id}.jsonl", whole, extend=False):
                session_id = str(uuid4())
        return session_id

    def _own(self) -> Iterator[StoredSession]:
        """Newest first. Folders such as `a/b` and `a-b` have one slug, and only the records tell them apart."""
        paths = (self._folder / name for name in self._disk.entries(self._folder))
        found = _transcripts(self._disk, (one for one in paths if one.suffix == sessions.SUFFIX and is_uuid(one.stem)))
        is_own = {None: True, self._real_dir: True}
        for one in sessions.describe_each(found, self._disk):
            if self.access.give_up():
                raise RunCancelledError("The listing of sessions was given up.", provider="claude")
            if one._cwd not in is_own:
                is_own[one._cwd] = not shares_slug(one._cwd or "", self._real_dir)
            if is_own[one._cwd]:
                yield one

    def _find(self, session_id: str) -> Path | None:
        return find(self._disk, self._root, self.access.working_dir, session_id)

    def _path(self, session_id: str) -> Path:
        if (path := self._find(session_id)) is None:
            raise self._missing(session_id)
        return path

    def _branch(self, session_id: str) -> Branch:
        branch = Branch(self._disk, self._path(session_id))
        if branch.last_message() is None:  # A process that is killed early leaves a file that the CLI cannot resume.
            raise self._missing(session_id)
        return branch

    def _missing(self, session_id: str) -> ResumeError:
        message = f"Claude Code has no session {session_id!r:.200} in {self._folder.parent}."
        return ResumeError(message, session_id=session_id, provider="claude")


def _preview(disk: Files, session: StoredSession) -> str | None:
    """`None` if it has no turn. The file's beginning nearly always settles that."""
    preview = session.preview
    if session.is_empty or (preview and not is_bare_command(preview) and not any(w in preview for w in _OWN_WORDS)):
        return preview
    from activecli._providers.claude.home.turns import read_turns

    [turns] = files.read_each([session.path], lambda path: read_turns(Branch(disk, path).records())) or [[]]
    return one_line_preview(turns[0].message) if turns else None


@contextmanager
def _changing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise files.StoredFileError(f"{path} cannot be changed: {error.strerror or error}", path=path) from error
