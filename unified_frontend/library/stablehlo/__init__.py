"""The rules for StableHLO's operators, which MLIR and TFLite files both hold.

Attributes go by their names in the specification, with dimension numbers spelled out one by one.
The reader casts what a rule returns to the declared element types.
"""

from . import contractions, elementwise, movement, random, reductions  # noqa: F401 (they fill the table)
from .contractions import DotAlgorithm
from .table import Body, Declared, Site, operator

__all__ = ["Body", "Declared", "DotAlgorithm", "Site", "operator"]
