"""A program that lives in the project does not come to run what its confined agent writes."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import activecli

PROGRAM = """
import importlib.util, os, py_compile, sys
from activecli import Command, Sandbox
from activecli.testing import Script, run

open("helper.py", "w").write("print('own helper')")
open("fake.py", "w").write("print('PLANTED pyc')")
py_compile.compile("fake.py", "fake.bin", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
plant = f'''
echo "print('PLANTED shadow')" > colorsys.py; echo "print('PLANTED new')" > optional.py
mkdir -p __pycache__; cp fake.bin {importlib.util.cache_from_source("helper.py")}
touch tools/env/written; mv tools moved; mv moved tools && touch was-moved
'''
place = Sandbox(read=os.path.dirname(sys.modules["activecli"].__file__)) if sys.argv[1] == "confined" else None
with Script(run(plant)) as script:
    stand_in = script.provider()
    provider = stand_in.replace(binary=[sys._base_executable, *stand_in.binary[1:]])
    with Command.open(provider, place=place, on_permission=lambda request: request.approve()) as command:
        command.ask("Go")
import colorsys, helper
try:
    import optional
except ModuleNotFoundError as error:
    print(error)
"""


@pytest.mark.parametrize("how", ["confined", "control"])
def test_its_modules_and_its_environment_are_not_the_agents(how, bubblewrap, project, tmp_path):
    venv.create(project / "tools" / "env", symlinks=True)
    (project / "main.py").write_text(PROGRAM)
    found = [str(Path(activecli.__file__).parents[1]), *site.getsitepackages(), *filter(None, sys.path[1:])]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "PYTHONPATH": os.pathsep.join(found)}
    (tmp_path / "home").mkdir(exist_ok=True)
    argv = [project / "tools/env/bin/python", "main.py", how]
    done = subprocess.run(argv, cwd=project, env=env, capture_output=True, text=True, timeout=100)

    assert done.returncode == 0, done.stderr
    assert (project / "colorsys.py").exists()
    reached = [(project / name).exists() for name in ("tools/env/written", "was-moved")]
    if how == "control":
        assert (done.stdout.count("PLANTED"), reached) == (3, [True, True])
    else:
        assert (done.stdout.count("PLANTED"), reached) == (0, [False, False])
        assert "own helper" in done.stdout
        assert "optional.py changed while a confined agent could write it" in done.stdout
