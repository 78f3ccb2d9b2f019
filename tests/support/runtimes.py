"""Runs every `async def` test once on asyncio and once on trio, each in a loop of its own.

Tests need no marker, and fixtures are plain functions. `@pytest.mark.runtimes("asyncio")` keeps a test to the
runtimes named; `--runtime NAME` does so for a whole run. The tests in `tests/_sync` count as "blocking".
"""

import asyncio
import functools
import inspect

import pytest
import trio

RUNTIMES = ("asyncio", "trio", "blocking")
_RUNNERS = {"asyncio": lambda main: asyncio.run(main()), "trio": trio.run}


def pytest_addoption(parser):
    parser.addoption("--runtime", action="append", choices=RUNTIMES, help="run on this runtime only (repeatable)")


@pytest.fixture(autouse=True)
def runtime(request):
    """The name of the runtime that the test is on."""
    return getattr(request, "param", "blocking")


def pytest_generate_tests(metafunc):
    if inspect.iscoroutinefunction(metafunc.function):
        metafunc.parametrize("runtime", list(_RUNNERS), indirect=True)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("runtime") or RUNTIMES
    kept, dropped = [], []
    for item in items:
        name = item.callspec.params.get("runtime", "blocking") if hasattr(item, "callspec") else "blocking"
        wanted = name in chosen and all(name in mark.args for mark in item.iter_markers("runtimes"))
        (kept if wanted else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    _RUNNERS[pyfuncitem.funcargs["runtime"]](functools.partial(test, **arguments))
    return True
