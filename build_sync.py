"""Generate the blocking twin: each `_sync` folder from the `_async` folder beside it.

python build_sync.py            write the folders
python build_sync.py --check    write nothing; exit 1 if they have drifted
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import unasync

ROOT = Path(__file__).parent
SOURCES = [ROOT / "src/activecli/_async", ROOT / "src/activecli/testing/_conformance/_async", ROOT / "tests/_async"]
REPLACEMENTS = {
    "_async": "_sync",
    "aclose": "close",
    "aclosing": "closing",
    "aiter": "iter",
    "anext": "next",
    "AbstractAsyncContextManager": "AbstractContextManager",
    "StopAsyncIteration": "StopIteration",
}


def generate(source: Path, scratch: Path) -> dict[Path, bytes]:
    """The files that the twin of `source` should hold, by relative path."""
    files = sorted(source.rglob("*.py"))
    texts = (file.read_text("utf-8") for file in files)
    # Left alone, unasync would turn AsyncFoo into SyncFoo.
    classes = {name: name.removeprefix("Async") for text in texts for name in re.findall(r"\bAsync[A-Z]\w*", text)}
    unasync.unasync_files(map(str, files), [unasync.Rule(str(source), str(scratch), classes | REPLACEMENTS)])
    for file in files:
        twin = scratch / file.relative_to(source)
        header = f"# Generated from {file.relative_to(ROOT).as_posix()} by build_sync.py. Do not edit.\n"
        twin.write_bytes(header.encode() + twin.read_bytes())
    if files:  # Renaming changes the order of imports.
        ruff = [sys.executable, "-m", "ruff", "check", "--quiet", "--no-cache", "--config=pyproject.toml"]
        subprocess.run([*ruff, "--select=I,RUF022", "--fix-only", str(scratch)], cwd=ROOT, check=True)
    return {file.relative_to(scratch): file.read_bytes() for file in scratch.rglob("*.py")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    drifted = False
    for source in SOURCES:
        target = source.with_name("_sync")
        with tempfile.TemporaryDirectory() as scratch:
            wanted = generate(source, Path(scratch))
        found = {file.relative_to(target): file.read_bytes() for file in target.rglob("*.py")}
        for name in sorted(wanted.keys() | found.keys()):
            path = target / name
            if wanted.get(name) == found.get(name):
                continue
            if check:
                drifted = True
                print(f"{path.relative_to(ROOT)} is out of date: run `python build_sync.py`")
            elif name in wanted:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(wanted[name])
            else:
                path.unlink()
    return int(drifted)


if __name__ == "__main__":
    sys.exit(main())
