"""The plug-in package that docs/adding-a-cli.md builds."""

import re
import subprocess
import sys

from tests.support import ROOT


def install_plugin(folder):
    """Write the page's files in `folder / "source"`, and install them with pip. Returns the folder for `PYTHONPATH`."""
    page = (ROOT / "docs" / "adding-a-cli.md").read_text(encoding="utf-8")
    source, site = folder / "source", folder / "site"
    source.mkdir()
    for name, text in re.findall(r"(?ms)^<!-- file: (\S+) -->\n```\w+\n(.*?)^```$", page):
        (source / name).write_text(text, encoding="utf-8")
    offline = "--no-index", "--no-build-isolation", "--no-deps"
    pip = [sys.executable, "-m", "pip", "--isolated", "install", *offline, "--target", site, source]
    done = subprocess.run(pip, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return site
