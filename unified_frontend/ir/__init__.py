"""The operator graph that every format is read into."""

from . import dims, ops
from .builder import Builder
from .dims import Dim, Shape, Symbolic
from .graph import Algorithm, Composite, Node, Op, Operand, Origin, Region, Value
from .ops import Fn, contents, literal, uniform
from .program import MAIN, EntryGraph, Finite, Program, State
from .signature import Spec
from .types import Array, DType, TensorType
from .window import Window, WindowAxis
