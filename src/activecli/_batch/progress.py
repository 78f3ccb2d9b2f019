"""The progress bar. tqdm draws it as text in a terminal, and as a widget in a notebook."""

from __future__ import annotations

import threading
import warnings
from typing import Any

from activecli.jobs import BatchStats


def bar_type() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "IProgress not found")  # without ipywidgets, a notebook gets the text
            from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from error
    # tqdm would otherwise start a thread that never ends, and make a lock of multiprocessing's.
    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


class Progress:
    def __init__(self, kind: Any, total: int | None) -> None:
        shape = "{n_fmt}/{total_fmt} |{bar}| {elapsed}<{remaining}" if total else "{n_fmt} jobs in {elapsed}"
        self._bar = kind(total=total, bar_format=shape + "{postfix}", dynamic_ncols=True, miniters=0)
        self._lock = threading.Lock()

    def show(self, ended: int, stats: BatchStats, *, now: bool) -> None:
        """Without `now`, tqdm skips a drawing that comes too soon after the last."""
        with self._lock:
            self._bar.set_postfix_str(str(stats), refresh=False)
            if not self._bar.update(max(ended - self._bar.n, 0)) and now:
                self._bar.refresh()

    def close(self) -> None:
        with self._lock:
            self._bar.close()
