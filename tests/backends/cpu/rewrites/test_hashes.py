import jax
import numpy as np

import unified_frontend as uf
from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import assert_unchanged, codes, operators
from tests.support import assert_same, runner
from unified_frontend.backends.cpu.rewrites.hashes import unroll_hashes
from unified_frontend.ir import ops


def test_threefry_is_unrolled_and_fused():
    draw, key = jax.jit(lambda key: jax.random.bits(key, (50, 70))), np.uint32([1, 2])
    graph = uf.read(draw.lower(key))
    assert "While" in operators(graph)
    assert "While" not in operators(graph.map(unroll_hashes))
    assert len(chosen_kernels(graph)) <= 6
    assert_same(runner(graph, "compile")(key), [draw(key)])


def test_other_loops_stay():
    def loop(count):
        return lambda x: ops.for_loop(count, lambda _, x: x * x + x, [x])

    assert_unchanged(unroll_hashes, loop(100), codes("uint32", 8))
    assert_unchanged(unroll_hashes, loop(3), codes("int32", 8))
