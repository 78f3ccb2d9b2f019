"""A patch's diff does to a copy of the project what the real Codex does to the project."""

import pytest

from activecli import PermissionRequestEvent, ToolCallEvent
from activecli.testing import call, say
from tests.support import codex
from tests.support.agents import of_type
from tests.support.patches import applied

user = codex.user

LONG = "".join(f"line {number}\n" for number in range(30))
ODD = "with space.txt", 'quo"te\\.txt', "ünï.txt", "-dash", "a/b/deep.txt"
FILES = {
    "long": LONG,
    "crlf": "a\r\nb\r\nc\r\n",
    "returns": "a\rb\nc\nd\re",
    "returns above": "a\rb\nc\nd\ne\n",
    "unended": "a\nb",
    "gone": "-- a\n++ b\nunended",
    "gone empty": "",
    "moved": "same\n",
    "moved too": LONG,
    **{f"old {name}": "odd\n" for name in ODD},
}
CHANGES = f"""\
*** Update File: long
@@
-line 2
+two
@@
-line 25
*** Update File: crlf
@@
-b
+B
*** Update File: returns
@@
-c
+C
*** Update File: returns above
@@
-c
+C
*** Update File: unended
@@
-a
+A
*** Delete File: gone
*** Delete File: gone empty
*** Add File: empty
*** Update File: moved
*** Move to: a/moved
@@
 same
*** Update File: moved too
*** Move to: moved and changed
@@
-line 9
+Moved to: nine
{"".join(f"*** Add File: new {name}{chr(10)}+fresh{chr(10)}" for name in ODD)}\
{"".join(f"*** Update File: old {name}{chr(10)}*** Move to: {name}{chr(10)}@@{chr(10)} odd{chr(10)}" for name in ODD)}\
"""
OVERWRITES = """\
*** Add File: kept
+replacement
*** Add File: was empty
+filled
*** Update File: source
*** Move to: target
@@
-one
+two
"""


def patch(user, files, changes, **options):
    """The events of a turn with one patch, and the project's files after it."""
    for name, text in files.items():
        (user.project / name).parent.mkdir(parents=True, exist_ok=True)
        (user.project / name).write_bytes(text.encode())
    user.script.add(call("apply_patch", input=f"*** Begin Patch\n{changes}*** End Patch\n"), say("done"))
    with user.open(on_permission=lambda event: event.approve(), **options) as command:
        events = list(command.send("go"))
    found = (path for path in user.project.rglob("*") if path.is_file())
    after = {path.relative_to(user.project).as_posix(): path.read_bytes().decode() for path in found}
    assert after != files
    return events, after


@pytest.mark.parametrize("mode", ["ask-before-edit", "bypass"])
def test_every_kind_of_change_is_in_one_diff(user, mode):
    link = user.project.with_name("link")
    link.symlink_to(user.project)
    events, after = patch(user, FILES, CHANGES, permissions=mode, working_dir=link)
    (made,) = of_type(ToolCallEvent, events)
    assert applied(made.diff, FILES) == after
    assert [event.diff for event in of_type(PermissionRequestEvent, events)] == [made.diff] * (mode != "bypass")


@pytest.mark.parametrize("mode", ["ask-before-edit", pytest.param(None, marks=pytest.mark.thorough)])
def test_a_request_shows_what_would_be_overwritten(user, mode):
    files = {"kept": "precious\n", "was empty": "", "source": "one\n", "target": "also precious\n"}
    events, after = patch(user, files, OVERWRITES, permissions=mode)
    (request,) = of_type(PermissionRequestEvent, events)
    assert applied(request.diff, files) == after
    assert ("-precious\n" in request.diff, "-also precious\n" in request.diff) == (True, True)
