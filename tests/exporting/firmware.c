// Starts a program on a Cortex-M board. With MEASURE, it prints a call's instructions and stack.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void _start(void);

// The heap follows the data. QEMU may have put the stack in another bank of memory.
void *_sbrk(int bytes) {
  extern char end[];
  static char *top = end;
  return (top += bytes) - bytes;
}

static void fault(void) { exit(3); }

static void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;  // This turns the FPU on.
  __asm__("dsb; isb");
  _start();
}

__attribute__((section(".vectors"), used)) void *const vectors[] = {
    (void *)STACK, reset, fault, fault, fault, fault, fault};

#ifdef MEASURE
enum { PAINTED = 32768, PAINT = 0x5a, SPINS = 1000000 };

int __real_model_run(void *workspace, const void *input, void *output);

int __wrap_model_run(void *workspace, const void *input, void *output) {
  volatile struct { uint32_t control, reload, ticks; } *timer = (void *)0xE000E010;
  volatile char *stack;
  __asm__ volatile("mov %0, sp" : "=r"(stack));
  for (int i = 1; i < PAINTED; ++i) stack[-i] = PAINT;
  timer->reload = 0xffffff, timer->ticks = 0, timer->control = 5;
  while (!timer->ticks) {}

  // With -icount, QEMU's clock counts instructions. This loop of two of them finds the rate.
  uint32_t spins = SPINS, first = timer->ticks;
  __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(spins) : : "cc");
  uint32_t second = timer->ticks;
  int status = __real_model_run(workspace, input, output);
  uint32_t instructions = (uint64_t)(second - timer->ticks) * 2 * SPINS / (first - second);

  int depth = PAINTED - 1;
  while (stack[-depth] == PAINT) --depth;
  printf("%lu %d\n", instructions, depth);
  return status;
}
#endif
