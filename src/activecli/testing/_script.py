"""`Script`: which step answers which request, and the scratch surroundings that a CLI is given."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from activecli._batch import scripted
from activecli._providers import resolve
from activecli.testing._dialects import DIALECTS, dialect_of
from activecli.testing._dialects.base import Block, Compaction, Dialect, listed_call
from activecli.testing._dialects.chat import ChatDialect
from activecli.testing._server import HttpRequest, JsonResponse, Response, Server
from activecli.testing._steps import (
    Action,
    Call,
    Ending,
    Fail,
    McpCall,
    Part,
    Quota,
    Request,
    Say,
    Step,
    Think,
    check,
    expand,
)

if TYPE_CHECKING:
    from activecli.provider import Provider, ProviderLike

_STAND_IN = (sys.executable, "-I", "-S", "-X", "utf8", str(Path(__file__).with_name("_standin")))
_OK = Say("ok")

# All that a CLI inherits: what it takes to find and start programs.
_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "COMSPEC", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT", "WINDIR")


class Script:
    """A model that answers from a list of steps, served on loopback until `close()`.

    Each request takes the next step; when none is left it takes `default`.

    Args:
        *steps: The model's replies, in order. Each is a step such as `say()`, a list of them, or a function from a
            `Request` to one.
        default: The reply when no step is left.

    Raises:
        TypeError: Something is not a step.
    """

    def __init__(self, *steps: Step, default: Step = _OK) -> None:
        self._lock = threading.Lock()
        self._steps: deque[Step] = deque()
        self._routes: dict[str, deque[Step]] = {}
        self._requests: list[Request] = []
        self._summary_requests: list[dict[str, Any]] = []
        self._repeated: dict[Hashable, Fail] = {}
        self._dialects: dict[str, Dialect] = {}  # By the first part of their URLs.
        self._environments: dict[str, dict[str, str]] = {}  # The same.
        self._spoken: dict[str, str] = {}  # That part, by the name of each provider that was given a dialect.
        self._unfinished: list[tuple[str, list[Call]]] = []  # A transcript, and the calls that are to follow it.
        self._errors: list[BaseException] = []
        self._summary: Say | Fail | None = None
        self._closed = False
        self.default = default
        self.add(*steps)
        self._scratch = tempfile.TemporaryDirectory(prefix="activecli-", ignore_cleanup_errors=True)
        self._home = Path(self._scratch.name).resolve()
        (self._home / "tmp").mkdir()
        self._server = Server(self._respond, self._errors.append)

    @property
    def default(self) -> Step:
        """The step that answers when no other is left. As a function, it can answer any number of conversations."""
        return self._default

    @default.setter
    def default(self, step: Step) -> None:
        check(step)
        self._default = step

    @property
    def home(self) -> Path:
        """The CLIs' home folder, which `close()` removes."""
        return self._home

    @property
    def mcp_servers(self) -> dict[str, dict[str, Any]]:
        """For `mcp_servers=`: the server `forms`, which the step `form()` calls."""
        return {"forms": {"command": sys.executable, "args": ["-I", str(Path(__file__).with_name("_form_server.py"))]}}

    @property
    def requests(self) -> list[Request]:
        """What the model has been sent so far, in order."""
        return list(self._requests)

    @property
    def summary_requests(self) -> list[dict[str, Any]]:
        """The JSON of each request for a summary so far, in the format of the CLI's API. They are not in `requests`."""
        return list(self._summary_requests)

    @property
    def refused(self) -> list[str]:
        """The other hosts and URLs that a CLI, or a command that it ran, tried to reach through the proxy."""
        return list(self._server.refused)

    def add(self, *steps: Step) -> Self:
        """Append steps, and return the script.

        Args:
            *steps: More replies, as for `Script`.

        Raises:
            TypeError: Something is not a step.
            RuntimeError: The script is closed.
        """
        return self._append(None, steps)

    def route(self, marker: str, *steps: Step) -> Self:
        """Keep steps for one of several conversations, and return the script. They go ahead of the script's own.

        Args:
            marker: Text that is in that conversation's transcript and in no other, such as its prompt.
            *steps: Its replies.

        Raises:
            TypeError: `marker` is not text, or something is not a step.
            RuntimeError: The script is closed.
        """
        if not isinstance(marker, str):
            raise TypeError(f"route() takes the text that marks a conversation, then steps; it was given {marker!r}")
        return self._append(marker, steps)

    def summarize(self, step: Step) -> Self:
        """Set the answer to each request for a summary, as from `compact()`, and return the script.

        Args:
            step: A `say()`, `hang()` or `fail()`.

        Raises:
            TypeError: It is any other step.
        """
        if not isinstance(step, Say | Fail):
            raise TypeError(f"summarize() takes say(...), hang(...) or fail(...), not {step!r}")
        self._summary = step
        return self

    def provider(
        self,
        provider: ProviderLike | None = None,
        *,
        subscription: bool = False,
        dialect: ChatDialect | type[ChatDialect] | None = None,
    ) -> Provider:
        """Return a copy of a provider that talks to this script, from a scratch home and a cleared environment.

        Args:
            provider: The CLI to run. Its options stay, and its own `env` wins. The default is the bundled stand-in.
            subscription: Give Claude Code a dummy login in place of a key. Without one it reports no quota.
            dialect: How to script a CLI that is not built in. The script remembers it for providers of that name.

        Raises:
            ValueError: The CLI is not built in, and has no `dialect`.
            RuntimeError: The script is closed.
        """
        base = resolve("claude").replace(binary=_STAND_IN) if provider is None else resolve(provider)
        with self._lock:
            self._require_open()
            key = self._key(base.name, dialect)
            if key not in self._environments:
                own = self._dialects[key].configure(f"{self._server.url}/{key}", self._home)
                self._environments[key] = {**_surroundings(self._server.url, self._home), **own}
        login, ours = self._dialects[key].SUBSCRIPTION if subscription else {}, self._environments[key]
        # A provider that came from this script already has the dummy key, which would outrank the login.
        theirs = {name: value for name, value in base.env.items() if name not in ours or ours[name] != value}
        return base.replace(clear_env=True, env={**ours, **login, **theirs})

    def close(self) -> None:
        """Stop serving and remove the home. If a function step raised, raise its error."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        with self._scratch:
            self._server.close()
        if self._errors:
            raise self._errors[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        left = len(self._steps) + sum(map(len, self._routes.values()))
        return f"<Script {'closed' if self._closed else 'open'}, requests: {len(self._requests)}, steps left: {left}>"

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("this script is closed; make a new Script")

    def _key(self, name: str, dialect: ChatDialect | type[ChatDialect] | None) -> str:
        """The key in `_dialects` of the dialect for the provider of this name."""
        if dialect is not None:
            made = dialect() if isinstance(dialect, type) and issubclass(dialect, ChatDialect) else dialect
            if not isinstance(made, ChatDialect):
                raise TypeError(f"dialect must be a subclass of ChatDialect or an instance of one, not {dialect!r}")
            known = (key for key, one in self._dialects.items() if dialect in (one, type(one)))
            self._spoken[name] = next(known, f"dialect-{len(self._dialects)}")
            self._dialects.setdefault(self._spoken[name], made)
        if name in self._spoken:
            return self._spoken[name]
        if name not in DIALECTS:
            raise ValueError(
                f"a script cannot play the model of {name!r}; it knows {', '.join(DIALECTS)}. "
                "For another CLI, pass dialect=, a ChatDialect."
            )
        self._dialects[name] = dialect_of(name)
        return name

    def _append(self, marker: str | None, steps: tuple[Step, ...]) -> Self:
        for step in steps:
            check(step)
        with self._lock:
            self._require_open()
            (self._steps if marker is None else self._routes.setdefault(marker, deque())).extend(steps)
        return self

    def _respond(self, http: HttpRequest) -> Response:
        name, _, path = http.path[1:].partition("/")
        dialect = dialect_of(name) if name in DIALECTS else self._dialects.get(name)
        if dialect is None:
            return JsonResponse(404, {"error": f"{http.path} is not part of a scripted API"})
        request = dialect.read(replace(http, path=f"/{path}"))
        if isinstance(request, Compaction):
            self._summary_requests.append(http.body)
            summary = self._summary
            return dialect.error(summary) if isinstance(summary, Fail) else request.reply(summary)
        return self._answer(dialect, http, request) if isinstance(request, Request) else request

    def _answer(self, dialect: Dialect, http: HttpRequest, request: Request) -> Response:
        if self._repeated and (failure := self._repeated.get(dialect.repeat_key(http))):
            return dialect.error(failure)
        try:
            reply = self._next_call(request) or expand(self._take(request, dialect), request)
            blocks = [] if isinstance(reply, Fail) else self._blocks(reply, dialect, request)
        except BaseException as error:  # pytest.fail() does not raise an Exception.
            self._errors.append(error)
            reply = Fail(400, f"a step of the script raised {error!r}")
        if isinstance(reply, Fail):
            if reply.status in dialect.REPEATED:
                self._repeated[dialect.repeat_key(http)] = reply
            return dialect.error(reply)
        ending = reply[-1] if isinstance(reply[-1], Ending) else Ending()
        self._summary = ending.summary or self._summary
        response = dialect.reply(blocks, request, ending)
        for part in reply:
            if isinstance(part, Quota):
                response = replace(response, headers={**response.headers, **dialect.quota_headers(part)})
        return response

    def _blocks(self, reply: list[Part], dialect: Dialect, request: Request) -> list[Block]:
        """The parts of a reply, with each call in the CLI's own terms."""
        blocks: list[Block] = []

        def add(step: Step) -> None:
            calls = list(step) if isinstance(step, list | tuple) else [step]
            if not calls or not all(isinstance(one, Call) for one in calls):
                raise TypeError(f"a dialect's method must return call(...) or a list of them, not {step!r}")
            first, *later = cast(list[Call], calls)
            blocks.append(first)
            if later:
                with self._lock:
                    self._unfinished.append((request.transcript, later))

        for part in reply:
            if isinstance(part, McpCall):
                add(getattr(dialect, "mcp_call", listed_call)(part.server, part.name, part.arguments, request))
            elif isinstance(part, Action):
                add(dialect.tool_call(part, request))
            elif not isinstance(part, Ending | Quota):
                blocks.append(part)
        is_full = isinstance(reply[-1], Ending) and reply[-1].kind == "full"
        goes_on = is_full or (blocks and isinstance(blocks[-1], Say) and blocks[-1].commentary)
        if goes_on and not any(isinstance(block, Call) for block in blocks):
            add(dialect.idle_call(request))
        return blocks

    def _next_call(self, request: Request) -> list[Part]:
        """The reply to a request in the middle of a step that takes several. It is not kept in `requests`."""
        with self._lock:
            going_on = [one for one in self._unfinished if request.transcript.startswith(one[0])]
            due: list[Part] = [calls.pop(0) for _, calls in going_on]
            self._unfinished = [one for one in self._unfinished if one[1]]
        return due if request.tool_results else []  # Otherwise the turn ended first.

    def _take(self, request: Request, dialect: Dialect) -> list[Step]:
        def opens_a_reply(step: Step) -> bool:
            marked = isinstance(step, Say) and step.commentary and dialect.MARKS_COMMENTARY
            return marked or isinstance(step, Think | Quota)

        with self._lock:
            self._requests.append(request)
            routed = (steps for marker, steps in self._routes.items() if steps and marker in request.transcript)
            queue = next(routed, self._steps)
            taken: list[Step] = []
            while queue and opens_a_reply(queue[0]):
                taken.append(queue.popleft())
            return [*taken, queue.popleft() if queue else self._default]


def _surroundings(url: str, home: Path) -> dict[str, str]:
    """The variables that every CLI gets. The proxy is the script's own server, which forwards nothing."""
    proxy = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "ALL_PROXY": url, "NO_PROXY": "127.0.0.1,localhost"}
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {"HOME": str(home), "TMPDIR": str(home / "tmp"), scripted.VARIABLE: "1", **proxy}
    if sys.platform == "win32":
        env |= dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), env["HOME"])
        env |= dict.fromkeys(("TEMP", "TMP"), env["TMPDIR"])
    else:
        env |= {name.lower(): value for name, value in proxy.items()}  # curl reads only `http_proxy`.
    return env
