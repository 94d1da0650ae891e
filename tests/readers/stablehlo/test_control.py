import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import unified_frontend as uf
from tests import support
from tests.readers.stablehlo import xla
from tests.readers.stablehlo.xla import normal
from unified_frontend.ir import ops


@pytest.mark.parametrize("index", [0, -1])
def test_branches_tuples_and_tokens(index):
    xla.check(
        """%zero = stablehlo.constant dense<0> : !i
        %p = stablehlo.compare EQ, %i, %zero : (!i, !i) -> tensor<i1>
        %0 = "stablehlo.if"(%p) ({
            %y = stablehlo.negate %x : !x
            stablehlo.return %y : !x
        }, { stablehlo.return %x : !x }) : (tensor<i1>) -> !x
        %1 = "stablehlo.case"(%i) ({ stablehlo.return %x : !x }, {
            %y = stablehlo.abs %x : !x
            stablehlo.return %y : !x
        }) : (!i) -> !x
        %token = stablehlo.after_all : !stablehlo.token
        %inner = stablehlo.tuple %i, %token, %x : tuple<!i, !stablehlo.token, !x>
        %outer = stablehlo.tuple %inner, %i : tuple<tuple<!i, !stablehlo.token, !x>, !i>
        %first = stablehlo.get_tuple_element %outer[0]
            : (tuple<tuple<!i, !stablehlo.token, !x>, !i>) -> tuple<!i, !stablehlo.token, !x>
        %2 = stablehlo.get_tuple_element %first[2] : (tuple<!i, !stablehlo.token, !x>) -> !x""",
        i=np.int32(index),
        x=normal(3),
    )


@pytest.mark.slow
@pytest.mark.parametrize("via", ["load", "compile"])
def test_a_loop_of_a_million_steps(via):
    lowered = jax.jit(lambda n: lax.fori_loop(0, n, lambda i, x: x ^ i, 0)).lower(np.int32(0))
    (result,) = support.runner(lowered, via)(np.int32(1_000_001))
    assert result == 1_000_000


def test_a_scan_does_not_copy_its_output_at_each_step():
    """Copies would move 250 GB."""
    xs = np.ones((8000, 1000), "float32")
    lowered = jax.jit(lambda xs: lax.scan(lambda c, x: (c + x,) * 2, xs[0], xs)[1]).lower(xs)
    model = support.runner(lowered, "compile")
    start = time.process_time()
    (sums,) = model(xs)
    assert time.process_time() - start < 8
    np.testing.assert_array_equal(sums[:, 7], np.arange(2, 8002))


def test_weights_that_a_loop_only_passes_on_stay_constants():
    weights = normal(20, 20)
    lowered = jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: x @ jnp.array(weights), x))
    graph = uf.read(lowered.lower(normal(20)))
    (product,) = (node for node in graph.main.body.walk() if isinstance(node.op, ops.Dot))
    assert product.inputs[1].is_constant


def test_chlo_scan():
    x, start = normal(2, 4), normal(2)
    sums = np.cumsum(x[:, ::-1], 1)[:, ::-1] + start[:, None]
    xla.check(
        """%0:2 = "chlo.scan"(%x, %s) ({
        ^bb0(%row: !s, %total: !s):
            %sum = stablehlo.add %row, %total : !s
            stablehlo.return %sum, %sum : !s, !s
        }) {dimension = 1 : i64, is_reverse = true, operandSegmentSizes = array<i32: 1, 1>,
            resultSegmentSizes = array<i32: 1, 1>} : (!x, !s) -> (!x, !s)""",
        x=x,
        s=start,
        expected=[sums, sums[:, 0]],
    )


def test_sharding_and_collectives_on_one_device():
    mesh = jax.make_mesh((1,), ("a",), axis_types=(jax.sharding.AxisType.Auto,))

    def shard(x):
        return lax.psum(x, "a") + lax.all_gather(x, "a", tiled=True) + lax.axis_index("a")

    def function(x):
        x = lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("a")))
        return jax.shard_map(shard, mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a"))(x)

    x = normal(3, 2)
    support.check(jax.export.export(jax.jit(function))(x), [x], [2 * x])


def test_a_case_keeps_the_branches_that_fit():
    def branch(length):
        return f"""{{ %r = stablehlo.reshape %x : (tensor<?xf32>) -> tensor<{length}xf32>
            %y = stablehlo.slice %r [0:1] : (tensor<{length}xf32>) -> tensor<1xf32>
            %k = stablehlo.constant dense<{next(numbers)}.0> : tensor<1xf32>
            %z = stablehlo.add %y, %k : tensor<1xf32>
            stablehlo.return %z : tensor<1xf32> }}"""

    numbers = iter(range(3))
    text = f"""func.func @main(%i: tensor<i32>, %x: tensor<?xf32>) -> tensor<1xf32> {{
        %y = "stablehlo.case"(%i) ({branch(2)}, {branch(3)}, {branch(2)})
            : (tensor<i32>) -> tensor<1xf32>
        return %y : tensor<1xf32>
    }}"""
    model, x = uf.compile(text, shapes={"arg1": [2]}), np.float32([10, 20])
    assert [model(i, x)[0].item() for i in (0, 2, -1, 7)] == [10, 12, 12, 12]
    with pytest.raises(uf.InputError, match="a branch that does not fit"):
        model(1, x)
