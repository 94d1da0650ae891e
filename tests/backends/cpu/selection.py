"""Shows what the CPU's back end makes of a program."""

from unified_frontend import plan
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.build.driver import Build
from unified_frontend.runtime.platforms import this_machine


def chosen_kernels(program):
    """The name of each kernel that a call runs, in order."""
    backend = CpuBackend(this_machine())
    steps = plan.plan_calls(backend.prepare(program).main).walk()
    return [backend.kernel(step).name for step in steps if isinstance(step, plan.Call)]


def assembly(program, target):
    program, backend = Build(target).prepared(program)
    return backend.compile(program).library.mod.imports[0].inspect_source("asm")
