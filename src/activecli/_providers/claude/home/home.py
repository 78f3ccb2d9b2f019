"""`ClaudeHome`: where each kind of state lies, and in which order it is listed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice, takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from activecli import _checks
from activecli._files import DISK
from activecli._host import wsl
from activecli._providers.claude.config import up_to_root
from activecli._providers.claude.home import activity, definitions, files, sessions
from activecli._providers.claude.home.activity import BackgroundJob, RunningSession, StoredTask, TypedPrompt
from activecli._providers.claude.home.definitions import AgentDefinition, CommandDefinition, Note, SkillDefinition
from activecli._providers.claude.home.files import StrPath, T
from activecli._providers.claude.home.projects import StoredProject, describe_project, slug_of
from activecli._providers.claude.home.sessions import StoredSession
from activecli._providers.claude.home.settings import SettingsLayer, read_layer
from activecli._providers.claude.home.transcript import TranscriptEntry, read_entries
from activecli._providers.claude.home.worktrees import Worktree, list_worktrees
from activecli._providers.project import in_main_checkout, repository_root

Order = Literal["newest", "name"]


class ClaudeHome:
    """Reads Claude Code's files without running the CLI. Each call reads the disk again, and blocks.

    Methods that take `working_dir` add that project's files to the user's own. A listing skips a broken file with a
    warning. A lookup raises `NotStoredError` for an unknown name, `StoredFileError` for a broken file, and `ValueError`
    for a name that could not be a file's.

    Args:
        root: The CLI's folder. The default is `CLAUDE_CONFIG_DIR`, or else `~/.claude`.
    """

    def __init__(self, root: StrPath | None = None) -> None:
        if root == "":
            raise ValueError("root is empty: give a folder, or None for the CLI's own")
        given = os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude" if root is None else _checks.argument("root", root)
        self.root = Path(os.path.abspath(os.path.expanduser(given)))

    def __repr__(self) -> str:
        return f"ClaudeHome({str(self.root)!r})"

    # History

    def projects(
        self, limit: int | None = None, *, offset: int = 0, order: Order = "newest", include_empty: bool = True
    ) -> list[StoredProject]:
        """Return the folders in which the CLI has been used. The arguments are as for `sessions()`.

        Unless a project is `verified`, its `working_dir` is gone or is a guess.
        """
        page = _page(limit, offset, order)
        found = files.read_each(files.folders_in(self.root / "projects"), describe_project)
        if order == "newest":
            found.sort(key=lambda project: project.modified, reverse=True)
        return [project for project in found if include_empty or project.session_count][page]

    def sessions(
        self,
        working_dir: StrPath | None = None,
        limit: int | None = None,
        *,
        slug: str | None = None,
        offset: int = 0,
        order: Order = "newest",
        include_empty: bool = True,
    ) -> list[StoredSession]:
        """Return the sessions of one project, or of all. Only the two ends of each transcript are read.

        Args:
            working_dir: The project's folder.
            limit: The most sessions to return.
            slug: The project's name among the CLI's files, in place of `working_dir`.
            offset: How many sessions to skip, after filtering and sorting.
            order: `newest` sorts by the file's modification time, and `name` by its name.
            include_empty: Whether to include sessions that have no user or assistant entry.
        """
        page = _page(limit, offset, order)
        if working_dir is not None:
            if slug is not None:
                raise ValueError("give working_dir or slug, not both")
            slug = slug_of(working_dir)
        projects = self.root / "projects"
        folders = files.scan(projects) if slug is None else [projects / files.check_name(slug, "project")]
        found = [each for folder in folders for each in sessions.transcripts(folder)]
        found.sort(key=itemgetter(0 if order == "newest" else 1), reverse=order == "newest")
        kept = (each for each in sessions.describe_each(found) if include_empty or not each.is_empty)
        return list(islice(kept, page.start, page.stop))

    def session(self, session_id: str) -> StoredSession:
        """Return one session, from whichever project has it."""
        path = sessions.locate(self.root / "projects", session_id)
        try:
            return sessions.describe(path.name, str(path), path.stat())
        except OSError as error:
            raise files.unreadable(path, error) from error

    def read_session(self, session_id: str, *, max_line_bytes: int | None = None) -> Iterator[TranscriptEntry]:
        """Iterate over a session's entries in file order, including bookkeeping and branches that were rewound.

        Args:
            session_id: The session's id.
            max_line_bytes: A longer line is skipped with a warning. Without it, memory follows the longest line.
        """
        return read_entries(sessions.locate(self.root / "projects", session_id), max_line_bytes)

    def typed_prompts(self) -> Iterator[TypedPrompt]:
        """What was typed in the terminal interface, oldest first."""
        return map(activity.typed_prompt, files.read_records(self.root / "history.jsonl"))

    # Agents, skills and commands

    def agents(self, working_dir: StrPath | None = None) -> list[AgentDefinition]:
        """Return the custom agents. Built-in ones and those of plugins are not listed."""
        return _list(self._markdown("agents", working_dir), definitions.read_agent)

    def agent(self, stem: str, working_dir: StrPath | None = None) -> AgentDefinition:
        """Return the agent that the CLI would use under this file name: the one nearest to `working_dir`."""
        return definitions.read_agent(self._find("agent", stem, self._markdown("agents", working_dir)), stem)

    def write_agent(
        self,
        stem: str,
        *,
        description: str,
        body: str,
        name: str | None = None,
        tools: Sequence[str] | None = None,
        model: str | None = None,
        skills: Sequence[str] | None = None,
        extra: Mapping[str, Any] | None = None,
        overwrite: bool = True,
    ) -> AgentDefinition:
        """Save one of the user's agents. The file is replaced atomically.

        Args:
            stem: The file's name, without `.md`.
            description: When the main agent should use this one.
            body: The agent's system prompt.
            name: The agent's name. The default is `stem`.
            tools: The only tools that it may use.
            model: The model that it uses.
            skills: The skills that it loads.
            extra: More keys for the front matter.
            overwrite: Whether to replace an agent that exists.

        Raises:
            FileExistsError: The agent exists, and `overwrite` is false.
        """
        from activecli._providers.claude.home.front_matter import join

        known = {known: path for path, known in self._markdown("agents", None).items()}
        if files.check_name(stem, "agent") not in known and ":" in stem:
            raise ValueError(f"{stem!r} is not a valid name for a new agent: a colon stands for a subfolder")
        if not _checks.instance("description", description, str).strip():
            raise ValueError("description is empty, and the CLI ignores an agent that has none")
        fields = {
            "name": _checks.word("name", stem.rpartition(":")[2] if name is None else name),
            "description": description,
            "model": None if model is None else _checks.word("model", model),
            "tools": None if tools is None else [*map(str, _checks.arguments("tools", tools))],
            "skills": None if skills is None else [*map(str, _checks.arguments("skills", skills))],
        }
        if not isinstance(extra, Mapping | None):
            raise _checks.wrong_type("extra", "a mapping", extra)
        if repeated := sorted(fields.keys() & (extra or {}).keys()):
            raise ValueError(f"pass {', '.join(repeated)} by keyword, not in extra")
        given = {key: value for key, value in fields.items() if value is not None} | dict(extra or {})
        text = join(given, _checks.instance("body", body, str))
        path = known.get(stem, self.root / "agents" / f"{stem}.md")
        definitions.write_atomically(path, text, overwrite=overwrite)
        return definitions.read_agent(path, stem)

    def delete_agent(self, stem: str) -> None:
        """Remove an agent of the user's."""
        self._find("agent", stem, self._markdown("agents", None)).unlink()

    def skills(self, working_dir: StrPath | None = None) -> list[SkillDefinition]:
        """Return the custom skills. Built-in ones and those of plugins are not listed."""
        return _list(self._skills(working_dir), definitions.read_skill)

    def skill(self, stem: str, working_dir: StrPath | None = None) -> SkillDefinition:
        """Return the skill that the CLI would use under this name. The user's takes priority over a project's."""
        return definitions.read_skill(self._find("skill", stem, self._skills(working_dir)), stem)

    def scheduled_tasks(self) -> list[SkillDefinition]:
        """Return the scheduled tasks, which are stored as skills are."""
        return _list(definitions.skill_files(self.root / "scheduled-tasks"), definitions.read_skill)

    def commands(self, working_dir: StrPath | None = None) -> list[CommandDefinition]:
        """Custom slash commands. Those built in and those of plugins are not listed."""
        return _list(self._markdown("commands", working_dir), definitions.read_command)

    def command(self, stem: str, working_dir: StrPath | None = None) -> CommandDefinition:
        """Return the slash command that the CLI would use under this name. `commands/git/push.md` is `git:push`."""
        return definitions.read_command(self._find("command", stem, self._markdown("commands", working_dir)), stem)

    # The rest

    def settings(self, working_dir: StrPath | None = None) -> list[SettingsLayer]:
        """Return the layers of settings, lowest priority first and not merged. Managed settings are not read.

        They are `user` and `user-local`, and with `working_dir`, `project` and `project-local`. In a subfolder or a
        worktree, the repository's `settings.local.json` comes last, if it exists. A missing file has the `data` `None`.
        The CLI does not apply `user-local` in a project.

        Raises:
            StoredFileError: A file is not JSON. Like the CLI, this refuses comments, trailing commas and `NaN`, and
                accepts a byte order mark, UTF-16 and a blank file.
        """
        layers = [read_layer("user", self.root), read_layer("user-local", self.root)]
        if working_dir is not None:
            folder = _project(working_dir)
            layers += read_layer("project", folder), read_layer("project-local", folder)
            root = repository_root(DISK, folder.parent)
            for above in dict.fromkeys([root, in_main_checkout(DISK, root)] if root else []):
                layer = read_layer("project-local", above / ".claude")
                layers += [layer] if layer.data is not None and above != Path(os.path.realpath(folder.parent)) else []
        return layers

    def jobs(self) -> list[BackgroundJob]:
        """Return the background jobs of `claude --bg`, newest first."""
        paths = (folder / "state.json" for folder in files.folders_in(self.root / "jobs"))
        return _newest_first(files.read_each(filter(os.path.isfile, paths), activity.read_job), lambda job: job.created)

    def job(self, job_id: str) -> BackgroundJob:
        """Return one background job."""
        path = self.root / "jobs" / files.check_name(job_id, "job") / "state.json"
        return activity.read_job(files.require(path, f"job {job_id!r}"))

    def running_sessions(self) -> list[RunningSession]:
        """The CLI processes that have announced themselves, newest first. Some may have been killed since."""
        found = files.read_each(files.files_in(self.root / "sessions", ".json"), activity.read_running)
        return _newest_first(found, lambda session: session.started)

    def tasks(self, session_id: str) -> list[StoredTask]:
        """A session's task list, in numeric order."""
        paths = files.files_in(self.root / "tasks" / files.check_name(session_id, "session"), ".json")
        return files.read_each(sorted(paths, key=lambda path: (len(path.name), path.name)), activity.read_task)

    def plans(self) -> list[Note]:
        """Saved plans, newest first."""
        found = _list(definitions.markdown_files(self.root / "plans"), definitions.read_note)
        return _newest_first(found, lambda plan: plan.modified)

    def memory(self, working_dir: StrPath) -> list[Note]:
        """What the CLI remembers about a project. All folders and worktrees of a repository share that."""
        root = repository_root(DISK, in_main_checkout(DISK, _project(working_dir).parent))
        folder = self.root / "projects" / slug_of(root or working_dir) / "memory"
        return _list(definitions.markdown_files(folder), definitions.read_note)

    def worktrees(self, repo: StrPath) -> list[Worktree]:
        """Return the worktrees of a repository, the main one first.

        Raises:
            CliNotFoundError: git is not installed.
            CommandFailedError: `repo` is not in a repository.
        """
        return list_worktrees(wsl.working_dir("repo", repo))

    def _folders(self, name: str, working_dir: StrPath | None) -> list[Path]:
        """The user's, then the project's, from the repository's root down. The home folder is no project."""
        if working_dir is None:
            return [self.root / name]
        folder = _project(working_dir).parent
        home, real = Path(os.path.realpath(os.path.expanduser("~"))), Path(os.path.realpath(folder))
        chain = [folder, *takewhile(home.__ne__, up_to_root(DISK, real)[1:] if real != home else ())]
        root = repository_root(DISK, folder)
        if root and not os.path.isdir(root / ".claude" / name) and (main := in_main_checkout(DISK, root)) != root:
            chain.append(main)  # A linked worktree that has none of its own gets those of the main checkout.
        return [self.root / name, *(place / ".claude" / name for place in reversed(chain))]

    def _markdown(self, name: str, working_dir: StrPath | None) -> dict[Path, str]:
        return _gather(self._folders(name, working_dir), definitions.markdown_files)

    def _skills(self, working_dir: StrPath | None) -> dict[Path, str]:
        return _gather(self._folders("skills", working_dir), definitions.skill_files)

    def _find(self, kind: str, stem: str, stems: dict[Path, str]) -> Path:
        files.check_name(stem, kind)
        found = [path for path in reversed(stems) if stems[path] == stem]
        # The nearest project's agent wins over the user's, but the user's skill or command over any project's.
        users = [path for path in found if kind != "agent" and path.is_relative_to(self.root / f"{kind}s")]
        if found:
            return (users or found)[0]
        known = ", ".join(islice(stems.values(), 20)) or "none"
        raise files.NotStoredError(f"There is no {kind} {stem!r} in {self.root}. There are: {known}.")


def _project(working_dir: StrPath) -> Path:
    return Path(wsl.working_dir("working_dir", working_dir), ".claude")


def _gather(folders: list[Path], find: Callable[[Path], dict[Path, str]]) -> dict[Path, str]:
    return {path: stem for folder in folders for path, stem in sorted(find(folder).items(), key=itemgetter(1))}


def _list(stems: dict[Path, str], read: Callable[[Path, str], T]) -> list[T]:
    return files.read_each(stems, lambda path: read(path, stems[path]))


def _newest_first(items: list[T], time_of: Callable[[T], datetime | None]) -> list[T]:
    return sorted(items, key=lambda item: time.timestamp() if (time := time_of(item)) else 0, reverse=True)


def _page(limit: int | None, offset: int, order: Order) -> slice:
    if order not in ("newest", "name"):
        raise ValueError(f"order must be 'newest' or 'name', not {order!r}")
    for name, value in (("limit", 0 if limit is None else limit), ("offset", offset)):
        if type(value) is not int:
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        if value < 0:
            raise ValueError(f"{name} must be 0 or more, not {value}")
    return slice(offset, None if limit is None else offset + limit)
