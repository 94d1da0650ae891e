"""Builds and runs C programs around an exported library."""

import subprocess

import numpy as np

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def example(folder, inputs, like, *sizes, compiler=("cc",), runner=()):
    """The outputs of `example.c`, in the types and shapes of `like`."""
    run(folder, *compiler, *STRICT, "-std=c99", "example.c", "model.a", "-lm", "-lpthread")
    for i, x in enumerate(inputs):
        x.tofile(folder / f"in{i}")
    files = [f"in{i}" for i in range(len(inputs))] + [f"out{i}" for i in range(len(like))]
    run(folder, *runner, "./a.out", *files, *sizes)
    return [np.fromfile(folder / f"out{i}", y.dtype).reshape(y.shape) for i, y in enumerate(like)]


def program(folder, text, *libraries):
    (folder / "main.c").write_text("#include <stdio.h>\n#include <stdlib.h>\n" + text)
    run(folder, "cc", "main.c", *(libraries or ["model.a"]), "-lm", "-lpthread")
    return run(folder, "./a.out").split()
