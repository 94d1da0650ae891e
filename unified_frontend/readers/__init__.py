"""Reads a model of any format into a graph. A format's library is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import FrontendError, ModelError, listed, located
from ..ir import MAIN, Finite, Program
from ..ir.assumptions import Variation
from ..ir.names import Names
from ..ir.program import Reread
from ..passes import WEIGHT_BITS, quantize_weights
from ..system.files import File
from .entries import diverging_caches, joined
from .float_io import with_float_io
from .last_position import with_last_position
from .options import Options
from .source import Source
from .translation import Translation

__all__ = ["Options", "Source", "finish", "read", "rereader", "translate", "with_late_options"]


def translate(source: Source, options: Options) -> Translation:
    """Go through the whole model, putting what is unsupported on record instead of stopping."""
    with located(source.name):
        reader = importlib.import_module(f".{options.format or source.format()}", __name__)

        def run(translation: Translation) -> Translation:
            translation.files.update((name, x) for name, x in source.data_files.items() if name)
            with translation.builder.active():
                reader.translate(source, translation)
            return translation

        first = Translation(options)
        try:
            return run(first)
        except ModelError:
            if not first.shares_names:
                raise
        # Two axes of one name may have to differ, as the lengths of a text and of its mask.
        split = replace(options.variation, splits_names=True)
        return run(Translation(replace(options, variation=split)))


def read(model: Any, options: Options) -> Program:
    source = Source.of(model)
    entries: Sequence[str | None] = options.entries or (options.entry,)
    translations = [translate(source, replace(options, entry=x)) for x in entries]
    program = finish(translations, source)
    if translations[0].shares_names and (shapes := diverging_caches(program, options.shapes)):
        return read(source, replace(options, shapes={**options.shapes, **shapes}))
    return program


def finish(translations: Sequence[Translation], source: Source) -> Program:
    """Join the translations of the entry points that were asked for into one program."""
    first, options = translations[0], translations[0].options
    names = dict(zip(options.entries, Names().all(options.entries), strict=True))
    programs = {}
    with located(source.name):
        for each in translations:
            is_named = options.entries and each.options.entry != MAIN
            with each.builder.active():
                programs[names[str(each.options.entry)] if is_named else MAIN] = each.finish(
                    source.name
                )
        inputs = [*dict.fromkeys(spec.name for each in translations for spec, _ in each.inputs)]
        for option, given in {"shapes": options.shapes, "constants": options.constants}.items():
            if strangers := sorted(given.keys() - inputs):
                raise FrontendError(
                    f"{option}= names {listed(strangers)}, but the inputs are {listed(inputs)}"
                )
        is_joined = options.entries or options.carry
        program = joined(programs, options.carry) if is_joined else programs[MAIN]
        program = program.map(with_float_io) if options.float_io else program
        if options.last_position:
            program = with_last_position(program, options.last_position)
    program = with_late_options(program, options)
    files = {name: file for each in translations for name, file in each.files.items()}
    program = replace(program, files=files | ({"": source.file} if source.file else {}))
    if not first.has_loose_sizes or is_joined:
        return program
    if first.open_inputs or program.assumptions.guesses or options.variation.example:
        return replace(program, reread=rereader(source, options, program.files))
    return program


def with_late_options(program: Program, options: Options) -> Program:
    """Apply the options that can also be given after reading: `finite_math` and `weights`."""
    program = program.assuming(Finite.EVERYWHERE) if options.finite_math else program
    if options.weights is None:
        return program
    program.check_files()
    bits = WEIGHT_BITS[options.weights]
    with located(program.source):
        return program.map_always(lambda graph: quantize_weights(graph, bits))


def rereader(source: Source, options: Options, files: Mapping[str, File]) -> Reread:
    """ONNX and TFLite files let a rank change, and ONNX may give two sizes one name loosely.

    The model is read again from `files`, whatever has become of their paths.
    """
    source = replace(source.snapshot(), data_files=files)

    def reread(variation: Variation) -> Program:
        for file in files.values():
            file.check_unchanged()
        return read(source, replace(options, variation=variation))

    return reread
