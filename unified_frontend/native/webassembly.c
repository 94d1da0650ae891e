// What a WebAssembly module needs of a C library, beside the math functions that it imports.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE_BYTES = 65536 };

// The heap is a row of blocks, each a whole number of headers long. A call has only a few.
typedef struct { _Alignas(16) size_t length; bool is_used; } Block;

extern Block __heap_base[];
static Block *end = __heap_base;

static void *take(Block *block, size_t length) {
  if (block->length > length) block[length] = (Block){block->length - length};
  *block = (Block){length, true};
  return block + 1;
}

void *malloc(size_t bytes) {
  if (bytes >= SIZE_MAX / 2) return 0;
  size_t length = 2 + bytes / sizeof(Block);
  for (Block *block = __heap_base; block != end; block += block->length) {
    if (block->is_used) continue;
    Block *next = block + block->length;
    while (next != end && !next->is_used) next += next->length;
    block->length = next - block;
    if (block->length >= length) return take(block, length);
    if (next == end) {
      end = block;
      break;
    }
  }
  uint64_t pages = ((uintptr_t)end + (uint64_t)length * sizeof(Block)) / PAGE_BYTES + 1;
  size_t present = __builtin_wasm_memory_size(0);
  if (pages > present && __builtin_wasm_memory_grow(0, pages - present) == SIZE_MAX) return 0;
  Block *block = end;
  block->length = length, end += length;
  return take(block, length);
}

void free(void *allocation) {
  if (allocation) ((Block *)allocation)[-1].is_used = false;
}

// LLVM calls this for the high half of a 64-bit product.
unsigned __int128 __multi3(unsigned __int128 a, unsigned __int128 b) {
  uint64_t a0 = (uint32_t)a, a1 = (uint32_t)(a >> 32), b0 = (uint32_t)b, b1 = (uint32_t)(b >> 32);
  uint64_t first = a1 * b0 + (a0 * b0 >> 32), second = a0 * b1 + (uint32_t)first;
  uint64_t high = a1 * b1 + (first >> 32) + (second >> 32);
  high += (uint64_t)(a >> 64) * (uint64_t)b + (uint64_t)a * (uint64_t)(b >> 64);
  return (unsigned __int128)high << 64 | (uint64_t)a * (uint64_t)b;
}
