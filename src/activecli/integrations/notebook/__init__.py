"""Jupyter and IPython: a live view of a turn, and the `%%agent` magic. Install `activecli[notebook]`."""

from activecli.integrations.notebook._live import show
from activecli.integrations.notebook._magic import load_ipython_extension

__all__ = ["load_ipython_extension", "show"]
