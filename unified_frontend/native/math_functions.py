"""The functions of libm that kernels may call, for the linkers that want each import named."""

from ..codegen.scalars import C_LIBRARY

_OF_INTRINSICS = (
    *("ceil", "cos", "exp", "exp2", "floor", "fma", "fmax", "fmin", "log", "log2", "log10"),
    *("nearbyint", "pow", "rint", "round", "sin", "sqrt", "trunc"),
)

MATH_FUNCTIONS = tuple(
    name + suffix for name in (*C_LIBRARY.values(), *_OF_INTRINSICS) for suffix in ("", "f")
)
