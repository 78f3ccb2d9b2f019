"""Which real paths the gate keeps an agent from changing."""

from __future__ import annotations

import os

from activecli._places.sandbox.warden import paths, project
from activecli._places.sandbox.warden.paths import Spec

_PACKAGES = {"node_modules", "site-packages"}
"""Packages ship protected names, and an install must not fail for that. The sweep renames them."""
_OF_A_STORE = {*project.OF_A_STORE, "objects", "refs"}


class Rules:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._top = spec, spec["project"] + "/"
        self._protected = set(spec["protected"])
        self._notable = self._protected | {name.lower() for name in _OF_A_STORE}

    def forbids(self, path: str, kind: str) -> bool:
        """`kind` is that of a call with one path."""
        if not path.startswith(self._top):
            return False
        return self._covers(path, True if kind == "mkdir" else None) or (kind == "make" and self._leads_to_one(path))

    def forbids_move(self, old: str, new: str) -> bool:
        """Whether a protected path would go, come, or get a second name."""
        if not new.startswith(self._top) or not old.startswith(self._top):  # No such call crosses a mount.
            return False
        is_folder = paths.is_folder(old)
        if self._covers(old, None) or self._leads_to_one(old):
            return True
        if not os.path.lexists(old):
            return False
        if self._covers(new, is_folder) or self._leads_to_one(new):
            return True
        if not is_folder or not any(_PACKAGES.isdisjoint(one[len(self._top) :].split("/")) for one in (old, new)):
            return False
        for found, is_bare in project.search({**self._spec, "spared": ()}, old, skip=_PACKAGES):
            if is_bare or self._covers(found, None) or self._covers(new + found[len(old) :], paths.is_folder(found)):
                return True
        return False

    def _leads_to_one(self, path: str) -> bool:
        return any(one.startswith(path + "/") for one in self._spec["reached"])

    def _covers(self, path: str, is_folder: bool | None) -> bool:
        """`is_folder` says what is to be at the path. With None, it is what is there."""
        spared = max((len(one) for one in self._spec["spared"] if paths.within(path, one)), default=0)
        if any(paths.within(path, one) and len(one) > spared for one in self._spec["reached"]):
            return True
        below = path[len(self._top) :]
        if self._notable.isdisjoint(below.lower().split("/")):
            return False
        here = self._spec["project"]
        for name in below.split("/"):
            above, here = here, f"{here}/{name}"
            if name in _PACKAGES:
                break
            if name.lower() in self._protected:
                folder = here != path or (paths.is_folder(path) if is_folder is None else is_folder)
                if not project.is_environment(self._spec, here, folder):
                    return len(here) > spared
            elif name in project.OF_A_STORE or (name in _OF_A_STORE and not os.path.lexists(here)):
                there = {one for one in _OF_A_STORE if one == name or os.path.lexists(f"{above}/{one}")}
                if project.is_store(there):
                    return len(above) > spared
        return False
