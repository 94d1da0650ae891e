"""What the readers share: options, inputs, outputs, and one report of all that is unsupported."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from numpy.typing import DTypeLike

from ..errors import Failure, FrontendError, UnsupportedError, ensure, located, printable
from ..ir import (
    MAIN,
    Array,
    Builder,
    Dim,
    EntryGraph,
    Origin,
    Program,
    Spec,
    State,
    Symbolic,
    TensorType,
    Value,
    dims,
    ops,
)
from ..ir.assumptions import ANY_RANK, Assumptions
from ..ir.ops.checks import GIVE_SIZES
from ..ir.signature import Scaling
from ..ir.trees import Trees
from ..library.rules import Parameters, Rule, as_results, call, refuse_attributes
from ..system.files import File
from . import custom
from .checked_sizes import simplify_sizes
from .constants import with_constants
from .options import Options

Declared = Sequence[int | str | None]
"""A shape as a file or a user writes it. `None` is a size that is unrelated to any other."""

UNKNOWN: Any = type("Unknown", (), {})()
"""Stands for each result of an operator that was refused, and of whatever depends on one."""


class Skipped(FrontendError):
    """A rule met an `UNKNOWN`, whose cause is already on record."""


class Translation:
    """One model on its way into a graph. Its builder is current while a reader runs."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.builder = Builder()
        if options.entries:  # a state takes its sizes by name, so unnamed ones must differ
            self.builder.symbol_stem = f"{options.entry}_s"
        self.builder.size_names.update(*options.shapes.values())
        self.builder.refuted = options.variation.refuted
        self.inputs: list[tuple[Spec, Sequence[Value]]] = []
        self.outputs: list[tuple[Spec, Sequence[Value]]] = []
        self.states: list[tuple[State, Value]] = []
        self.new_states: dict[Value, Value] = {}
        """What the next call gets for each value from `state`. By default, it gets the same."""
        self.operators: Counter[Origin] = Counter()
        """Every source operator that was met."""
        self.producers: dict[str, Origin] = {}
        """The named tensors that operators gave, in the order of the model."""
        self.refusals: dict[tuple[str, str], list[Origin]] = defaultdict(list)
        """The nodes that were refused, by operator and reason."""
        self.entry_points: Sequence[str] = ()
        """What `entry=` can name in this model."""
        self.files: dict[str, File] = {}
        """The external data that was opened, by its path from the model."""
        self.trees: Trees | None = None
        """How the function that was exported nests its inputs and outputs."""
        self.has_loose_sizes = False
        """Whether the format lets a call break the sizes' names, and change a rank."""
        self.open_rank: str | None = None
        """If a rank depends on the sizes of a call, which sizes."""
        self._size_names = {size for shape in options.shapes.values() for size in shape}
        self.shares_names = False
        """Whether axes are taken to be equal because the file gives them one name."""
        self._is_placeholder = False

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Declared | None,
        scaling: Scaling | None = None,
        *,
        shares_sizes: bool = True,
    ) -> Value:
        """Declare the next input. `shapes=` replaces the sizes that the file gives it.

        Unless it `shares_sizes`, its named sizes are apart from others of the same names.
        """
        given = self.options.shapes.get(name, shape)
        if given is None:
            raise UnsupportedError(f"the input {name!r} has no shape: give it one with shapes=")
        if shape is not None and len(given) != len(shape):
            raise FrontendError(
                f"shapes= gives {name!r} {len(given)} axes, but it has {len(shape)}"
            )
        with located(f"the input {name!r}"):
            value = Value(TensorType(dtype, [self._size(size, shares_sizes) for size in given]))
        self.inputs.append((Spec.of(name, value.type).quantized(scaling), [value]))
        self.builder.input_sizes |= value.type.symbols
        if example := self.options.variation.example.get(name):
            pairs = zip(value.shape, example, strict=True)
            self.builder.example |= {size: n for size, n in pairs if isinstance(size, Symbolic)}
        return value

    def loose_shape(self, name: str, shape: Declared | None) -> Declared | None:
        """The shape to read an input with, in a format whose names and ranks promise nothing."""
        variation, given = self.options.variation, self.options.shapes.get(name, shape)
        if (example := variation.example.get(name)) is not None:
            given = [None] * len(example) if given is None else given
            fits = all(n == m for n, m in zip(given, example, strict=False) if isinstance(n, int))
            ensure(
                fits and len(given) == len(example),
                f"the input {name!r} has the shape {list(example)}, but must have {list(given)}",
            )
        if name in self.options.shapes:
            return shape
        if example is not None and variation.is_exact:
            return example
        return given and [self._loose_size(size, name, axis) for axis, size in enumerate(given)]

    def _loose_size(self, size: int | str | None, name: str, axis: int) -> int | str | None:
        if not isinstance(size, str):
            return size
        if size in self._size_names and self.options.variation.splits_names:
            return f"{size} in {name}[{axis}]"
        self.shares_names |= size in self._size_names
        self._size_names.add(size)
        return size

    def placeholder(self, name: str, dtype: DTypeLike) -> tuple[Spec, list[Value]]:
        """An input or output of unknown rank. The graph then fails each call, to get another."""
        if not self._is_placeholder:
            ops.Require(1, Failure(f"{name!r} has no shape: {GIVE_SIZES}", "rank")).emit()
        self._is_placeholder = True
        value = Value(TensorType(dtype, [self.builder.fresh_symbol()]))
        return Spec(name, value.dtype, ANY_RANK), [value]

    def _size(self, size: int | str | None, is_shared: bool) -> Dim:
        if size is None:
            return self.builder.fresh_symbol()
        return dims.symbol(size, unique=not is_shared) if isinstance(size, str) else size

    def output(self, name: str, value: Value, scaling: Scaling | None = None) -> None:
        if value is not UNKNOWN:
            self.outputs.append((Spec.of(name, value.type).quantized(scaling), [value]))

    def state(self, name: str, initial: Array, key: Hashable = None) -> Value:
        """Declare a tensor that lasts from call to call; see `new_states`."""
        value = Value(TensorType(initial.dtype, initial.shape))
        self.states.append((State.of(name, initial, key), value))
        return value

    def custom_rule(self, *names: str) -> Rule | None:
        """The user's own rule for an operator that goes by any of these names."""
        found = (self.options.custom_ops.get(name) for name in names)
        function = next(filter(None, found), None)
        return function and _as_rule(function)

    def refuse(self, origin: Origin, reason: str = "") -> None:
        self.refusals[origin.operator, reason].append(origin)

    def apply(
        self,
        origin: Origin,
        rule: Rule | None,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        outputs: Sequence[str],
        site: object,
        survey: Callable[[], object] = lambda: None,
    ) -> Sequence[Any]:
        """Translate one source operator, and give a result for each name in `outputs`.

        A refusal is put on record, and the reader goes on with `UNKNOWN` results. When the rule is
        not even tried, `survey` gets the chance to find what is unsupported in its subgraphs.
        """
        self.operators[origin] += 1
        with located(origin), self.builder.translating(origin):
            try:
                if rule is None:
                    raise UnsupportedError("")
                refuse_attributes(Parameters.of(rule).unknown(attributes))
                results = as_results(call(rule, known(inputs), attributes, site))
                if len(results) < len(outputs):
                    raise UnsupportedError(f"{len(outputs)} outputs")
                made = zip(outputs, results, strict=False)
                self.producers |= {
                    name: origin for name, x in made if name and isinstance(x, Value)
                }
                return results[: len(outputs)]
            except Skipped:
                pass
            except UnsupportedError as error:
                self.refuse(origin, str(error))
        survey()
        return [UNKNOWN] * len(outputs)

    def finish(self, source: str) -> Program:
        if self.refusals:
            headline = "it needs what is not supported (custom_ops= can add an operator):"
            raise UnsupportedError("\n".join([headline, *self.report()]))
        states = [value for _, value in self.states]
        params = [part for _, parts in self.inputs for part in parts] + states
        results = [part for _, parts in self.outputs for part in parts]
        results += [ops.conform(self.new_states.get(old, old), old.shape) for old in states]
        graph = EntryGraph(
            self.builder.finish(params, results),
            tuple(spec for spec, _ in self.inputs),
            tuple(spec for spec, _ in self.outputs),
            name=self.options.entry,
            trees=self.trees,
            pinned=frozenset(self.builder.inspected),
        )
        kept = tuple(state for state, _ in self.states)
        entries = {MAIN: with_constants(simplify_sizes(graph), self.options.constants)}
        assumptions = Assumptions(self.shares_names, (*self.builder.guesses,), self._is_placeholder)
        return Program(
            entries, kept, source=source, open_rank=self.open_rank, assumptions=assumptions
        )

    @property
    def open_inputs(self) -> list[tuple[Spec, Value]]:
        """The plain tensors among the inputs whose sizes a call decides."""
        plain = ((spec, parts[0]) for spec, parts in self.inputs if len(parts) == 1)
        return [(spec, value) for spec, value in plain if not value.type.is_static]

    def guess_branch(self, condition: Value, flag: Dim) -> bool:
        """Choose a branch by a condition on sizes, though the outputs' ranks depend on it."""
        asked = dims.symbols(flag)
        if asked.isdisjoint(s for _, x in self.open_inputs for s in x.type.symbols):
            asked = dims.symbols(*(size for _, x in self.open_inputs for size in x.shape))
        shapes = (
            f"{spec.name!r}: [{', '.join('N' if d in asked else repr(n) for d, n in pairs)}]"
            for spec, x in self.open_inputs
            if asked & x.type.symbols and (pairs := zip(x.shape, spec.shape, strict=True))
        )
        self.open_rank = self.open_rank or f"shapes={{{', '.join(shapes)}}}"
        return ops.guess(
            condition, "the call takes the other branch", "the call takes its first branch"
        )

    def report(self) -> Iterable[str]:
        for (operator, reason), origins in self.refusals.items():
            more = f" and {len(origins) - 1} more" if len(origins) > 1 else ""
            where = f" (at {origins[0].name!r}{more})" if origins[0].name else ""
            yield printable(f"  {operator}{': ' if reason else ''}{reason}{where}")


def known(values: Sequence[Any]) -> Sequence[Any]:
    """The same values. If any is `UNKNOWN`, the rule that needs them is given up."""
    if any(value is UNKNOWN for value in values):
        raise Skipped
    return values


def refusing(reason: str) -> Rule:
    """The rule for an operator that the reader has already found a fault with."""

    def rule() -> None:
        raise UnsupportedError(reason)

    return rule


def _as_rule(function: Rule) -> Rule:
    """A user's function, whose faults are neither the model's nor ours."""

    def rule(*_inputs: Any, **_attributes: Any) -> Sequence[Value]:
        try:
            result = function(custom, *_inputs, **_attributes)
        except FrontendError:
            raise
        except Exception as error:
            raise FrontendError(f"its function in custom_ops= raised {error!r}") from error
        results = as_results(result)
        if not all(isinstance(value, Value) for value in results):
            raise FrontendError("its function in custom_ops= must return tensors made with `ops`")
        return results

    # Only the call can tell which of its parameters take inputs, so any may take an attribute.
    own = list(Signature.from_callable(function).parameters.values())
    named = [p for p in own[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    rule.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter("_inputs", Parameter.VAR_POSITIONAL),
            *(p.replace(kind=p.KEYWORD_ONLY, default=None) for p in named),
            *(p for p in own if p.kind is p.VAR_KEYWORD),
        ]
    )
    return rule
