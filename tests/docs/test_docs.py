"""Runs every Python block of the README and the docs, as written, in a process and an empty folder of its own.

Each provider's executable is first on that process's PATH: the project's copy of the CLI, wired to a scripted model.
Comments directly above a block, which readers do not see, set the scene and say what must come of it:

    <!-- script: write("a.txt", "text"), say("Done") -->    the model's replies, as for `Script`; then it says "ok"
    <!-- prints: Done -->                                   text that the output must hold; may be repeated
    <!-- needs: bwrap -->                                   a program without which the block is skipped

A block that defines `test_` functions is run by pytest.
"""

import importlib
import re
import shutil
import subprocess
import sys

import pytest

import activecli
import activecli.testing
from tests.cli.test_cli import installed
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^((?:<!--.*-->\n)*)```python\n((?s:.*?))^```$", re.MULTILINE)


def exported(module):
    return {name: getattr(module, name) for name in module.__all__}


def name_of(page):
    return "-".join(page.relative_to(ROOT).with_suffix("").parts).removeprefix("docs-")


def examples():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        blocks = BLOCK.findall(text)
        assert len(blocks) == len(re.findall("```py", text)), f"{page.name} has a block that would not be run"
        for number, (comments, code) in enumerate(blocks, 1):
            yield pytest.param(comments, code, id=f"{name_of(page)}-{number}")


def named_providers():
    """Every provider that looks for an executable by name, so that none can come upon the machine's own."""
    kinds = [kind for kind in exported(activecli).values() if isinstance(kind, type)]
    kinds = [kind for kind in kinds if issubclass(kind, activecli.Provider)]
    return [kind() for kind in kinds if getattr(kind, "executable", None)]


@pytest.mark.parametrize(("comments", "code"), list(examples()))
def test_example_runs(comments, code, agent_script, real_cli, project, tmp_path):
    for program in re.findall(r"<!-- needs: (.*) -->", comments):
        if not shutil.which(program):
            pytest.skip(f"This example needs {program}.")
    for steps in re.findall(r"<!-- script: (.*) -->", comments):
        agent_script.add(*eval(f"[{steps}]", exported(activecli.testing)))
    providers = [agent_script.provider(each.replace(binary=real_cli(each.name))) for each in named_providers()]
    assert providers
    example = tmp_path / "example.py"
    example.write_text(code, encoding="utf-8")
    runner = ["-m", "pytest", "-q"] if re.search(r"^(async )?def test_", code, re.MULTILINE) else []

    environ = installed(tmp_path / "bin", *providers)
    if "needs: bwrap" in comments:  # A sandbox does not see what a launcher script runs.
        (tmp_path / "bin" / "claude").unlink()
        (tmp_path / "bin" / "claude").symlink_to(real_cli("claude"))

    done = subprocess.run(
        [sys.executable, "-W", "error", *runner, example],
        cwd=project,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    for text in re.findall(r"<!-- prints: (.*) -->", comments):
        assert text in done.stdout


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    names = [page.relative_to(ROOT).as_posix() for page in PAGES[1:] if page.parent.name != "api"]
    assert [name for name in [*names, "docs/api/index.md"] if f"({name})" not in readme] == []


@pytest.mark.parametrize("facade", ["activecli", "activecli.claude", "activecli.host", "activecli.testing"])
def test_every_public_name_is_in_the_reference_and_has_a_docstring(facade):
    pages = "".join(page.read_text(encoding="utf-8") for page in PAGES if page.parent.name == "api")
    names = exported(importlib.import_module(facade))
    assert [name for name in names if f"::: {facade}.{name}\n" not in pages] == []
    assert [name for name, thing in names.items() if not thing.__doc__] == []
