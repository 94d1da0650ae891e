"""Corrects the LLVM that TVM writes, where TVM has no option for it."""

from __future__ import annotations

import re

from .targets import Target

_HALVES_IN_FLOAT_REGISTERS = """
define weak half @__truncsfhf2(float %x) nounwind {
  %bits = call i16 @uf_half_bits(float %x)
  %half = bitcast i16 %bits to half
  ret half %half
}
define weak float @__extendhfsf2(half %x) nounwind {
  %bits = bitcast half %x to i16
  %float = call float @uf_float_of_half_bits(i16 %bits)
  ret float %float
}
"""


def corrected(text: str, target: Target) -> str:
    # Debug records slow clang down, and it drops those of another version.
    text = text.replace('"Debug Info Version", i32 3', '"Debug Info Version", i32 0')
    text = text.replace(" dllexport ", " ")  # A program for Windows would export each kernel.
    if target.is_bare_metal:
        # Aligning the stack would take a register, and unwinding would link a library.
        text = re.sub(r", align (16|32|64|128)\b", ", align 8", text)
        text = re.sub(r"^(attributes #\d+ = \{)", r"\1 nounwind", text, flags=re.MULTILINE)
    elif target.architecture == "x86_64":
        # TVM aligns arrays on the stack to 16 bytes, so wider vectors would span two cache lines.
        text = re.sub(r"(= alloca \w+, i\d+ \d\d+), align 16\b", r"\1, align 64", text)
    return _with_right_halves(text, target)


def _with_right_halves(text: str, target: Target) -> str:
    """TVM adds its own functions that convert halves to each module."""
    if target.converts_halves:
        return text.replace("define weak ", "define linkonce ")  # Clang drops these if unused.
    if target.architecture == "riscv64":  # TVM's take a half in an integer register.
        text = text.replace("@__truncsfhf2", "@uf_half_bits")
        text = text.replace("@__extendhfsf2", "@uf_float_of_half_bits")
        return text + _HALVES_IN_FLOAT_REGISTERS
    return text
