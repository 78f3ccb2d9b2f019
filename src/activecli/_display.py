"""The one door from values and commands to the notebook integration, which is found by name on first use.

IPython looks for a display method on the object itself, so these work without `%load_ext`.
"""

import sys
from importlib import import_module

_NOTEBOOK = "activecli.integrations.notebook"


def fit_into_ipython() -> None:
    """Let the stop button reach a cell that awaits a silent CLI, and a rerun cell drop its old command."""
    if "IPython" in sys.modules:
        import_module(f"{_NOTEBOOK}._history").watch()


def shorten_stop(error: BaseException | None, stats: object) -> None:
    """If `error` is the stop button's, have IPython show a batch's totals in place of the traceback."""
    if error is not None and "IPython" in sys.modules:
        import_module(f"{_NOTEBOOK}._stop").shorten(error, stats)


def html(value: object) -> str:
    """A result, a job's outcome or a command, as HTML."""
    fit_into_ipython()
    return str(import_module(f"{_NOTEBOOK}._html").value_html(value))
