"""What a cell shows when the stop button ends a batch."""

from asyncio import CancelledError


def shorten(error: BaseException, stats: object) -> None:
    """The error is still raised, so that "run all" stops here. Only its traceback, which tells nothing, is replaced."""
    if isinstance(error, KeyboardInterrupt | CancelledError):
        vars(error)["_render_traceback_"] = [f"Stopped. The batch has {stats}."].copy
