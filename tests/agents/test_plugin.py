"""The package of docs/adding-a-cli.md, installed and put through the shipped suite on the real Mistral Vibe."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.plugin import install_plugin


@pytest.mark.timeout(3600)
def test_the_plugin_passes_the_shipped_suite(real_cli, tmp_path):
    real_cli("copilot")  # It checks that the network is shut.
    path = f"{ROOT / '.clis' / 'vibe' / 'bin'}{os.pathsep}{os.defpath}"
    env = {"PATH": path, "HOME": os.environ["HOME"], "PYTHONPATH": str(install_plugin(tmp_path))}
    pytest_ = [sys.executable, "-m", "pytest", "-v", "--tb=short", "--basetemp", tmp_path / "tests"]
    with (log := tmp_path / "log").open("w") as output:
        done = subprocess.run(pytest_, cwd=tmp_path / "source", env=env, stdout=output, stderr=subprocess.STDOUT)
    assert done.returncode == 0, log.read_text()
    assert int(re.search(r"(\d+) passed", log.read_text())[1]) >= 35
