// LLVM calls this to round a double to a half, and the toolchain links no library that has it.
#include <stdint.h>

// Rounding to a float with an odd last bit first keeps the second rounding exact.
__attribute__((weak)) _Float16 __truncdfhf2(double x) {
  union { float real; uint32_t bits; } near = {(float)x};
  if (near.real != x && x == x) {
    near.bits = (near.bits - (__builtin_fabs(near.real) > __builtin_fabs(x))) | 1;
  }
  return (_Float16)near.real;
}
