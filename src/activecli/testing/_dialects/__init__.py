"""One module for each CLI, keyed by its provider's name. `base.Dialect` says what a module must have."""

from . import claude
from .base import Dialect

DIALECTS: dict[str, Dialect] = {
    "claude": claude,
}
