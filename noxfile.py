"""The project's checks. `nox` runs the linters and the tests; `nox -s bench` runs the benchmarks."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")

# The real CLIs that the tests drive: the folder under .clis, the npm package and its version.
CLIS = {
    "claude": ("@anthropic-ai/claude-code", "2.1.358"),
    "codex": ("@openai/codex", "0.177.3"),
    "gemini": ("@google/gemini-cli", "0.72.0"),
    "opencode": ("opencode-ai", "1.19.5"),
    "opencode2": ("@opencode/cli", "2.2.5"),
    "copilot": ("@github/copilot", "1.0.102"),
    "qwen": ("@qwen-code/qwen-code", "0.24.4"),
}
# Agents that have no provider, on which `nox -s agents` tries a bare `Acp`. Mistral Vibe comes from PyPI.
OTHER_AGENTS = {"cline": ("cline", "3.0.76")}
VIBE = "mistral-vibe==3.0.2"
NODE = 22  # Qwen Code needs it.
# For each, a release just before the provider's `oldest`.
TOO_OLD = {
    "claude": "2.1.325",
    "codex": "0.160.1",
    "copilot": "1.0.92",
    "gemini": "0.61.0",
    "opencode": "1.18.30",
    "opencode2": "2.1.2",
    "qwen": "0.15.10",
}

WORKERS = "-n", "auto", "--dist", "worksteal"
ENGINE_TESTS = [
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/_*sync/test_faults_*.py")),
    "tests/command/test_cancellation.py",
    "tests/command/test_hosts.py",
    "tests/values/test_values.py",
]
PORTABLE_TESTS = [
    "tests/host/test_child.py",
    "tests/host/test_trees.py",
    "tests/host/test_launchers.py",
    "tests/command/test_cancellation.py",
    "tests/testing/test_testing_kit.py",
    *(
        f"tests/{twin}/test_faults_{name}.py"
        for twin in ("_async", "_sync")
        for name in ("output", "process", "requests", "time", "turns")
    ),
]
# Parts of the names of those that need a POSIX shell or signals.
NEED_POSIX = "steps_are_played_in_order", "ends_a_hang_and_a_command", "gets_a_scratch_home", "then_terminates"


def portable_options(*left_out):
    return ["-n", "2", "-m", "not real", "-k", " and ".join(f"not {name}" for name in left_out)]


def pythons():
    """The oldest supported Python and the newest one, of those on PATH or installed by pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = {}
    for folder in [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/3.*/bin"), reverse=True)]:
        for path in folder.glob("python3.*"):
            name = re.fullmatch(r"python3\.(\d+)(\.exe)?", path.name)
            minor = int(name[1]) if name else 0
            # A pyenv shim exists for every installed version, but runs only for the selected ones.
            if minor >= 11 and minor not in found and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
                found[minor] = str(path)
    found.setdefault(sys.version_info.minor, sys.executable)
    return {f"3.{minor}": found[minor] for minor in (min(found), max(found))}


PYTHONS = pythons()
FIRST_PYTHON = next(iter(PYTHONS.values()))


def install(session, group):
    # Many tests start an interpreter, which would otherwise compile all that it imports each time.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, group))


def provide_node(session):
    """Put a new enough Node.js on the session's PATH. Where the system has none, it is installed in .clis/node."""
    own = ROOT / ".clis" / "node"
    if not (own / "bin" / "node").exists():
        found = shutil.which("node") and subprocess.run(["node", "-v"], capture_output=True, text=True).stdout
        if found and int(found[1:].partition(".")[0]) >= NODE:
            return
        if not shutil.which("micromamba"):
            session.error(f"The tests need Node.js {NODE} or later. Install it, or micromamba, which then provides it.")
        options = ["-y", "-q", "-p", str(own), "--override-channels", "-c", "conda-forge"]
        session.run_install("micromamba", "create", *options, f"nodejs={NODE}", external=True)
    session.env["PATH"] = f"{own / 'bin'}{os.pathsep}{os.environ['PATH']}"


def install_clis(session, root=ROOT / ".clis", versions=None, clis=CLIS):
    provide_node(session)
    for name, (package, pinned) in clis.items():
        folder, version = root / name, (versions or {}).get(name, pinned)
        manifest = folder / "node_modules" / package / "package.json"
        if manifest.exists() and json.loads(manifest.read_bytes())["version"] == version:
            continue
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", str(folder), "--save-exact", "--no-audit", "--no-fund"]
        session.run_install("npm", "install", *options, f"{package}@{version}", external=True)


@nox.session(python=FIRST_PYTHON)
def lint(session):
    """Check style, types, the blocking twin, the direction of imports and the public API."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", "--strict", "--platform", "linux", "src")
    # Some code of places runs only on Linux, and none on Windows.
    for platform, never_run in ("darwin", "_places/(far/tree|sandbox/warden)"), ("win32", "_places/"):
        # The frameworks take most of the time, and what joins them is the same on every system.
        options = ["--platform", platform, "--cache-dir", f".mypy_cache/{platform}", "--follow-imports", "silent"]
        options += "--exclude", f"integrations/|{never_run}"
        session.run("mypy", "--strict", *options, "src")
    session.run("python", "build_sync.py", "--check")
    session.run("lint-imports", "--no-cache")
    session.run("python", "scripts/check_api.py")


@nox.session(python=FIRST_PYTHON)
def docs(session):
    """Build the manual in site/. A broken link fails the build. `nox -s docs -- serve` shows it in a browser."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", *(session.posargs or ["build", "--strict"]))


@nox.session(python=FIRST_PYTHON)
def package(session):
    """Install a built wheel, and then the committed tree by its git URL, outside the checkout, and run the demo."""
    session.install("uv")
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("uv", "build", "--quiet", "--wheel", "--out-dir", folder, str(ROOT))
        [wheel] = Path(folder).glob("*.whl")
        for name, source in ("wheel", str(wheel)), ("git", f"activecli @ git+{ROOT.as_uri()}"):
            programs = Path(folder, name, "Scripts" if sys.platform == "win32" else "bin")
            session.run("uv", "venv", "--quiet", "--python", FIRST_PYTHON, name)
            session.run("uv", "pip", "install", "--quiet", "--python", name, source)
            session.run(str(programs / "activecli"), "demo", external=True, silent=True)


@nox.session
@nox.parametrize("python", list(PYTHONS.values()), ids=list(PYTHONS))
def tests(session):
    """Run the tests; on the newest Python, the engine's only. Arguments after `--` go to pytest."""
    install(session, "test")
    if session.python == FIRST_PYTHON:
        install_clis(session)
        selection = []
    else:
        selection = ["-n", "4", "-m", "not real", *(() if session.posargs else ENGINE_TESTS)]
    # Under root, the suite moves itself into a network namespace that has only loopback.
    session.run("pytest", *WORKERS, *selection, *session.posargs)


@nox.session(python=FIRST_PYTHON, default=False)
def newest(session):
    """Run every test on real CLIs against the latest release of each, installed beside the pinned ones."""
    install(session, "test")
    root = ROOT / ".clis" / "newest"
    install_clis(session, root, dict.fromkeys(CLIS, "latest"))
    session.run("pytest", *WORKERS, "-m", "real", "--thorough", *session.posargs, env={"TEST_CLIS": str(root)})


@nox.session(python=FIRST_PYTHON, default=False)
def oldest(session):
    """Run the safety tests on the oldest release of each CLI that the library accepts, and see an older one refused."""
    install(session, "test")
    ask = (
        "import sys; from activecli._providers import resolve; "
        "print(*(resolve(n).requirements(v)[0] for n, v in (a.split() for a in sys.argv[1:])))"
    )
    pinned = [f"{name.rstrip('2')} {version}" for name, (_, version) in CLIS.items()]  # Each OpenCode has its own.
    # Not `session.run`, which `--install-only` skips.
    accepted = subprocess.check_output([Path(session.bin, "python"), "-c", ask, *pinned], text=True).split()
    roots = {"TEST_CLIS": ROOT / ".clis" / "oldest", "TEST_TOO_OLD_CLIS": ROOT / ".clis" / "too-old"}
    install_clis(session, roots["TEST_CLIS"], dict(zip(CLIS, accepted, strict=True)))
    install_clis(session, roots["TEST_TOO_OLD_CLIS"], TOO_OLD)
    env = {name: str(root) for name, root in roots.items()}
    session.run("pytest", *WORKERS, "-m", "safety and real", "--thorough", *session.posargs, env=env)


@nox.session(python=FIRST_PYTHON, default=False)
def agents(session):
    """Try a bare `Acp` on the real Copilot CLI, Cline and Mistral Vibe, and the plug-in of the docs."""
    newest = list(PYTHONS)[-1]
    if newest == "3.11":
        session.error("Mistral Vibe needs Python 3.12 or later. Install one, on PATH or with pyenv.")
    install(session, "test")
    install_clis(session, clis={"copilot": CLIS["copilot"], **OTHER_AGENTS})
    vibe = str(ROOT / ".clis" / "vibe")
    session.install("uv")
    session.run_install("uv", "venv", "--quiet", "--allow-existing", "--python", PYTHONS[newest], vibe)
    session.run_install("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", vibe, VIBE)
    session.run("pytest", *WORKERS, "--agents", "--thorough", "tests/agents", *session.posargs)


@nox.session(python=FIRST_PYTHON, default=False)
def lowest(session):
    """Run the tests of values and typed answers with each dependency at the lowest version that is declared."""
    install(session, "test")
    # pydantic, which the tests use, needs a later typing-extensions.
    declared = [wanted for wanted in PROJECT["project"]["dependencies"] if not wanted.startswith("typing")]
    session.install(*(wanted.replace(">=", "==") for wanted in declared))
    session.run(
        "pytest",
        *WORKERS,
        "-m",
        "not real",
        "tests/typed/test_typed.py",
        "tests/values/test_values.py",
        *session.posargs,
    )


@nox.session(python=FIRST_PYTHON, default=False)
def container(session):
    """Test `Container` on podman, and run the conformance suite in one on Claude Code and Codex."""
    if not (shutil.which("podman") and shutil.which("runc")):
        session.error("podman or runc was not found. Install them (Debian: podman, runc and uidmap).")
    install(session, "test")
    install_clis(session)
    session.run("pytest", *WORKERS, "--podman", "tests/places/test_container.py", *session.posargs)
    suite = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/_*sync/test_conformance*.py"))
    session.run("pytest", *WORKERS, "--place", "container", "-k", "claude or codex", *suite, *session.posargs)


@nox.session(python=FIRST_PYTHON, default=False)
def bench(session):
    """Run the benchmarks. Arguments after `--` go to `python -m benchmarks`."""
    install(session, "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(python=FIRST_PYTHON, default=False, venv_backend="virtualenv")
def wine(session):
    """Run the portable tests on Windows CPython under Wine. It needs `wine` and `micromamba` on PATH."""
    for program in ("wine", "wineserver", "micromamba"):
        if not shutil.which(program):
            session.error(f"{program} was not found. Install Wine (Debian: wine and wine64) and micromamba.")
    home, version = ROOT / ".nox" / "wine-python", "3.11"  # later ones call a part of WMI that Wine 8 lacks
    if not (home / "python.exe").exists():
        options = ["-y", "-q", "-p", str(home), "--platform", "win-64", "--override-channels", "-c", "conda-forge"]
        session.run("micromamba", "create", *options, f"python={version}", external=True)
    packages = home / "Lib" / "site-packages"
    # pip judges markers by the system that it runs on, so what only Windows needs is named here.
    # The frameworks are left out: one has a pytest plugin that loads pydantic, which does not start under Wine 8.
    tools = "anyio", "hypothesis", "psutil", "pytest", "pytest-timeout", "pytest-xdist", "trio"
    wanted = [*PROJECT["project"]["dependencies"], *tools, "cffi", "colorama"]
    options = ["--target", str(packages), "--platform", "win_amd64", "--python-version", version, "--only-binary=:all:"]
    session.run_install("python", "-m", "pip", "install", "-q", "--upgrade", *options, *wanted)
    session.run("python", "-m", "pip", "install", "-q", "--upgrade", "--no-deps", "--target", str(packages), ".")
    # The overrides keep Wine from offering to download Mono and Gecko.
    env = {"WINEPREFIX": str(ROOT / ".nox" / "wine-prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    # trio needs a part of Windows's socket driver that Wine lacks, and Wine holds a windowless child's stdout open.
    options = ["--runtime", "asyncio", "--runtime", "blocking", *portable_options(*NEED_POSIX, "closes_its_stdout")]
    try:
        session.run(
            *("wine", str(home / "python.exe"), "-m", "pytest", *options, *(session.posargs or PORTABLE_TESTS)),
            env=env,
            external=True,
        )
    finally:
        session.run("wineserver", "--kill", env=env, external=True, success_codes=[0, 1])


@nox.session(python=FIRST_PYTHON, default=False)
def portable(session):
    """Run the tests that need neither a real CLI nor POSIX, as on Windows and macOS."""
    install(session, "test")
    options = portable_options(*NEED_POSIX) if sys.platform == "win32" else portable_options()
    session.run("pytest", *options, *(session.posargs or PORTABLE_TESTS))
