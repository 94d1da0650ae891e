"""Export an int8 model for a Cortex-M4, link it into firmware, and run its self-test.

The last step needs `arm-none-eabi-gcc` with newlib, and `qemu-system-arm` in the place of a board.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import unified_frontend as uf
from unified_frontend.testing import TFLiteBuilder

# Two dense layers tell four gestures from 32 samples of an accelerometer.
random, builder = np.random.default_rng(0), TFLiteBuilder()
x = builder.input([1, 96], "int8", scale=1 / 64, name="samples")
for name, shape in {"hidden": (16, 96), "scores": (4, 16)}.items():
    weights = builder.constant(random.integers(-127, 128, shape, np.int8), scale=0.002)
    result = builder.tensor([1, shape[0]], "int8", scale=1 / 16, name=name)
    x = builder.operator("FULLY_CONNECTED", [x, weights, None], result)
builder.output(x)

# All memory is static. Your own firmware has its start-up code already, and needs only `main`.
FIRMWARE = r"""
#include <stdio.h>
#include "gestures.h"

static char workspace[GESTURES_WORKSPACE_BYTES];
static int8_t samples[GESTURES_IN_SAMPLES_COUNT], scores[GESTURES_OUT_SCORES_COUNT];

int main(void) {
  const char *problem = gestures_self_test();
  printf("self-test: %s\n", problem ? problem : "passed");
  samples[0] = 100;
  if (problem || gestures_run(workspace, samples, scores) != GESTURES_OK) return 1;
  printf("%d %d %d %d\n", scores[0], scores[1], scores[2], scores[3]);
}

void _start(void);
static void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;  // This turns the FPU on.
  _start();
}
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20070000, reset};
"""
LINK = """arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs -DGESTURES_NO_MAIN
    main.c self_test.c gestures.a -lm
    -Wl,--section-start=.vectors=0,-Ttext-segment=0x1000,-Tdata=0x20000000,-z,noexecstack"""
EMULATE = "qemu-system-arm -M mps2-an386 -nographic -semihosting -nic none -kernel a.out"

with tempfile.TemporaryDirectory() as folder:
    uf.export(builder.build(), folder, name="gestures", target="cortex-m4")

    # The header says how much RAM a call takes. The weights stay in flash.
    header = Path(folder, "gestures.h").read_text().splitlines()
    print(*(line for line in header if "_BYTES" in line), sep="\n")

    if shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm"):
        Path(folder, "main.c").write_text(FIRMWARE)
        options = {"cwd": folder, "stdin": subprocess.DEVNULL, "text": True, "timeout": 120}
        subprocess.check_output(LINK.split(), **options)
        print(printed := subprocess.check_output(EMULATE.split(), **options))

        (scores,) = uf.compile(builder.build())(np.int8([[100] + [0] * 95]))
        assert printed.split()[-4:] == [str(score) for score in scores[0]]
