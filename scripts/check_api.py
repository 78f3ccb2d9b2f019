"""Fail if a program written against an earlier release could break.

python scripts/check_api.py [REVISION ...]

By default the tree is compared with the last commit that changed `.ci/api-baseline`, and with `origin/main` unless that
is of an earlier baseline. Only what the facades export counts.
"""

import subprocess
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
BASELINE = ".ci/api-baseline"
FACADES = "activecli", "activecli.claude", "activecli.host", "activecli.testing"
HIDDEN = "adapter", "toolkit"  # provisional


def git(*args: str) -> str:
    return subprocess.run(["git", *args], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def load(revision: str | None) -> griffe.Module:
    options = {"resolve_aliases": True, "resolve_implicit": True, "resolve_external": False}
    if revision is None:
        package = griffe.load("activecli", search_paths=[ROOT / "src"], **options)
    else:
        package = griffe.load_git("activecli", ref=revision, repo=ROOT, search_paths=["src"], **options)
    # A lazy facade builds `__all__` as it runs, and imports the same names for type checkers.
    for facade in FACADES:
        for name, member in package.modules_collection[facade].members.items():
            if member.is_alias and not name.startswith("_"):
                member.public = member.target_path.startswith("activecli.")
    for name in HIDDEN:
        package[name].public = False
    return package


def keywords(module: griffe.Module) -> set[str]:
    """The keys of the TypedDicts that stand for `**options`, which griffe does not count as parameters."""
    found = set()
    for member in module.members.values():
        if member.is_alias:
            continue
        if member.is_module:
            found |= keywords(member)
        elif member.is_class and member.name.endswith("Options") and member.bases:
            found |= {f"{member.name}.{key}" for key in member.all_members}
    return found


def main(revisions: list[str]) -> int:
    if not revisions:
        revisions = [git("log", "-1", "--format=%H", "HEAD", "--", BASELINE)]
        if git("show", f"origin/main:{BASELINE}") == git("show", f"HEAD:{BASELINE}"):
            revisions.append("origin/main")
    if not revisions[0]:
        sys.exit(f"No commit has {BASELINE}, so there is nothing to compare with.")
    now = load(None)
    breaks = []
    for old in map(load, revisions):
        breaks += [found.explain() for found in griffe.find_breaking_changes(old, now)]
        breaks += [f"{key}: Keyword argument was removed" for key in sorted(keywords(old) - keywords(now))]
    print("\n".join(dict.fromkeys(breaks)) or "The public API has not been broken.")
    return int(bool(breaks))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
