"""Runs every Python block of the README and the docs, as written, in a process and an empty folder of its own.

Each provider's executable is first on that process's PATH: the project's copy of the CLI, wired to a scripted model.
Comments directly above a block, which readers do not see, set the scene and say what must come of it:

    <!-- script: write("a.txt", "text"), say("Done") -->    the model's replies, as for `Script`; then it says "ok"
    <!-- prints: Done -->                                   text that the output must hold; may be repeated
    <!-- needs: bwrap -->                                   a program without which the block is skipped

A block that defines `test_` functions is run by pytest.
"""

import re
import shutil
import subprocess
import sys

import pytest

import activecli
import activecli.testing
from tests.cli.test_cli import installed
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^((?:<!--.*-->\n)*)```python\n((?s:.*?))^```$", re.MULTILINE)


def exported(module):
    return {name: getattr(module, name) for name in module.__all__}


def examples():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        blocks = BLOCK.findall(text)
        assert len(blocks) == len(re.findall("```py", text)), f"{page.name} has a block that would not be run"
        for number, (comments, code) in enumerate(blocks, 1):
            yield pytest.param(comments, code, id=f"{page.stem}-{number}")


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_is_listed_and_its_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
