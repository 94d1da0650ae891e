"""The only code that emits Relax."""

from .definitions import Apart
from .launches import legalize_unsafe_launches
from .module import Selector, lower
from .operators import as_device_operator, as_operator, has_device_operator, has_operator

__all__ = [
    "Apart",
    "Selector",
    "as_device_operator",
    "as_operator",
    "has_device_operator",
    "has_operator",
    "legalize_unsafe_launches",
    "lower",
]
