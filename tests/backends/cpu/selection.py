"""Shows what the CPU's back end makes of a program."""

from unified_frontend import plan
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.build import toolchain
from unified_frontend.build.native_code import NativeCode
from unified_frontend.build.targets import Target
from unified_frontend.interop.llvm import this_machine


def chosen_kernels(program):
    """The name of each kernel that a call runs, in order."""
    backend = CpuBackend(this_machine())
    steps = plan.plan_calls(backend.prepare(program).main).walk()
    return [backend.kernel(step).name for step in steps if isinstance(step, plan.Call)]


def assembly(program, target):
    code = NativeCode(program, Target.of(target), None, threaded=True, prefix="uf")
    return b"".join(
        toolchain.compiled(code.target, code.sources, {}, as_assembly=True).values()
    ).decode()
