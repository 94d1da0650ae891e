// The ABI of a model's native code, which `compile`, `save` and `export` share.
//
// `runtime/abi.py` mirrors these types, and saved files depend on them. Exports of different
// releases may meet in one program. So a change here needs a new format version and new names.
#ifndef UF_SUPPORT_H
#define UF_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { UF_ALIGNMENT = 64 };

// A call that does not return UF_OK has left the state as it was.
typedef enum {
  UF_OK,
  UF_FAILED_CHECK,   // `failed_check` has the number of the check.
  UF_OUT_OF_MEMORY,
  UF_NO_ROOM,        // A state wants more bytes than it has, or a result exceeds its limit.
  UF_WRONG_INPUT,    // The shapes of the inputs and the state do not fit.
  UF_WRONG_OUTPUT,   // The outputs must have other shapes, which `shapes` has.
  UF_INTERRUPTED,
} uf_status;

// A dense, row-major tensor. A NumPy array starts with the same fields.
typedef struct { char *data; int32_t rank; int64_t *shape; } uf_tensor;

// A tensor that the caller keeps between calls. A call updates its data and its shape.
typedef struct { char *data; int64_t *shape; int64_t bytes, wanted_bytes; } uf_state;

// An output that the call allocates, since the inputs' shapes do not determine its size.
// The caller frees `allocation`.
typedef struct { char *data; void *allocation; int64_t most_bytes; } uf_result;

typedef struct uf_block uf_block;
typedef struct uf_context uf_context;
typedef struct uf_pool uf_pool;

// The memory of one thread: a stack in the caller's workspace, and blocks from the allocator.
typedef struct {
  char *stack, *stack_end;
  uf_block *used, *spare;
  uf_context *context;
  char padding[128 - 5 * sizeof(void *)];  // Threads must not share a cache line.
} uf_thread;

// What one call at a time works with. A null hook is not called.
struct uf_context {
  char *weights;
  void *(*allocate)(size_t bytes);
  void (*free)(void *allocation);
  uf_pool *pool;
  uf_thread *threads;  // The caller's comes first, and then one for each task of a parallel loop.
  int64_t thread_count;
  uint64_t seed;
  int64_t *shapes;  // The call writes the shapes of all outputs here, one after another.
  uf_result *results;
  int64_t failed_check;
  bool (*is_interrupted)(uf_context *);              // Each step of a loop asks.
  void (*after_kernel)(uf_context *, int32_t step);  // A profiler sets this.
  int (*poll)(void);                                 // The rest is for those two hooks.
  int64_t polled_at, kernel_started_at, *nanoseconds;
};

// An entry point takes its inputs, and then the outputs that the caller allocates.
typedef uf_status uf_entry(uf_context *, uf_tensor *const *tensors, uf_state *);

// The body of a parallel loop, for a range of its steps. It returns 0, or -1 if memory ran out.
typedef int32_t uf_task(uf_thread *, void *captures, int64_t begin, int64_t end);

// These return null if memory runs out. What a call does not release is released when it ends.
char *uf_allocate(uf_thread *, int64_t bytes);
char *uf_allocate_result(uf_thread *, int64_t bytes);
char *uf_scratch(uf_thread *, int64_t bytes);  // Release it in the reverse order.
int32_t uf_release(uf_thread *, char *data);
void uf_release_all(uf_thread *);
void uf_hand_over(uf_thread *, char *data, uf_result *);

// Gives the blocks that a context has kept for its next call back to the allocator.
void uf_free_memory(uf_context *);

// The threads are in `threads.c`. A pool starts as zeros.
enum { UF_MOST_THREADS = 256, UF_POOL_BYTES = 128 * (UF_MOST_THREADS + 4) };
int32_t uf_launch(uf_thread *, uf_task *, void *captures, int64_t steps);
void uf_close_pool(uf_pool *);

static inline int64_t uf_minimum(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t uf_maximum(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t uf_floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return a * b;  // Either could trap.
  return a / b - (a % b && (a < 0) != (b < 0));
}

#endif
