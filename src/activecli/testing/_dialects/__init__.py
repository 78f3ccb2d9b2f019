"""One module for each CLI, keyed by its provider's name. `base.Dialect` says what a module must have."""

from activecli.testing._dialects import claude
from activecli.testing._dialects.base import Dialect

DIALECTS: dict[str, Dialect] = {
    "claude": claude,
}
