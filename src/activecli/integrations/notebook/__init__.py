"""Jupyter and IPython: a live view of a turn, and the `%%agent` magic. It needs `ipython` and `markdown-it-py`."""

from activecli.integrations.notebook._live import show
from activecli.integrations.notebook._magic import load_ipython_extension

__all__ = ["load_ipython_extension", "show"]
