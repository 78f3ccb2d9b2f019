"""What a service's conversations have in common, and the making of their commands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from activecli._command import placed
from activecli._command.options import Options
from activecli._providers import resolve
from activecli.events import RequestEvent
from activecli.integrations._conversations.command import ServedCommand
from activecli.integrations._options import reusable
from activecli.provider import Provider, ProviderLike

REQUEST_HANDLERS = "on_permission", "on_question", "on_plan", "on_form"


class Service:
    def __init__(self, provider: ProviderLike, options: Mapping[str, Any]) -> None:
        self.provider, self.given = resolve(provider), reusable(options)
        self.options = Options.checked(self.given)
        self.providers = [self.provider, *(choice.provider for choice in self.options.fallback)]
        self.open({"worktree": False})  # A trial, which needs no copy of the folder.

    def open(self, own: Mapping[str, Any]) -> ServedCommand:
        options = self._in_place({**self.given, **own})
        if placed.is_remote(own.get("place")) and self.options.place is None:  # The service's folder is not there.
            options["working_dir"] = own.get("working_dir")
        return _tried(ServedCommand.open(self.provider, **_deferring(options)))

    def load(self, state: str, provider: Provider, options: Mapping[str, Any]) -> ServedCommand:
        return _tried(ServedCommand.load(state, provider, **_deferring(self._in_place(options))))

    def _in_place(self, options: Mapping[str, Any]) -> dict[str, Any]:
        whose = "each conversation of this service"
        return {**options, "place": placed.kept(self.options.place, options.get("place"), whose)}


def _deferring(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, **{name: options.get(name) or RequestEvent.defer for name in REQUEST_HANDLERS}}


def _tried(command: ServedCommand) -> ServedCommand:
    try:
        command._try_out()
    except BaseException:
        command._state.workspace.release()
        raise
    return command
