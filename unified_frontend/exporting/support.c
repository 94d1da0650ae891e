// What an exported model's kernels need in the place of TVM's runtime: memory, errors and threads.
// The file that includes it defines NAMED, THREADS and SCRATCH_BYTES.
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, OK = 0, BAD_INPUT, OUT_OF_MEMORY };

#define QUOTED_AS_IS(name) #name
#define QUOTED(name) QUOTED_AS_IS(name)
#ifdef __APPLE__
#define READ_ONLY ".const_data\n"
#else
#define READ_ONLY ".section .rodata\n"
#endif
__asm__(READ_ONLY ".p2align 6\n" QUOTED(NAMED(uf_weights)) ": .incbin \"weights\"\n.text");
extern const char weights[] __asm__(QUOTED(NAMED(uf_weights))) __attribute__((visibility("hidden")));

static inline int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t maximum(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t floor_divide(int64_t a, int64_t b) {
  return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}

// Errors. A kernel raises one only for a failed check, or for a lack of memory.

static _Thread_local const char* error = "";
static _Thread_local int is_bad_input;

const char* NAMED(error)(void) { return error; }

static int refuse(const char* message) {
  error = message, is_bad_input = 1;
  return BAD_INPUT;
}

void NAMED(uf_raise)(const char* kind, const char** parts, int32_t count) { refuse(parts[0]); }

static int status_of(int32_t has_failed) {
  if (!has_failed) return OK;
  if (is_bad_input) return BAD_INPUT;
  error = "the call needs more memory than there is";
  return OUT_OF_MEMORY;
}

// Memory. Each thread has a stack of it in the workspace. Only a buffer of open size can exceed it.

typedef struct { char *start, *next; } Stack;
static _Thread_local Stack scratch;

static char* take(char** next, int64_t bytes) {
  char* start = *next + -(uintptr_t)*next % ALIGNMENT;
  *next = start + maximum(bytes, 0);
  return start;
}

static void* allocate(int device, int number, uint64_t bytes, int type, int bits) {
  if (bytes < SCRATCH_BYTES && scratch.next - scratch.start + bytes + ALIGNMENT <= SCRATCH_BYTES) {
    return take(&scratch.next, bytes);
  }
  void* memory;
  return posix_memalign(&memory, ALIGNMENT, bytes + 1) ? 0 : memory;
}

static int release(int device, int number, void* memory) {
  if ((uintptr_t)memory - (uintptr_t)scratch.start >= SCRATCH_BYTES) {
    free(memory);
  } else if ((char*)memory < scratch.next) {
    scratch.next = memory;
  }
  return 0;
}

void* (*NAMED(uf_allocate))(int, int, uint64_t, int, int) = allocate;
int (*NAMED(uf_release))(int, int, void*) = release;

// Threads. Each task of a parallel loop has its own stack, after the caller's.

#if THREADS > 1
#include "../runtime/pool.h"

typedef struct { Task task; void* data; char* stacks; } Loop;
static _Thread_local int is_in_task;

static int run_task(int number, Group* tasks, void* data) {
  Loop* loop = data;
  Stack outer = scratch;
  scratch.start = scratch.next = loop->stacks + (int64_t)(number + 1) * SCRATCH_BYTES;
  is_in_task = 1;
  int status = loop->task(number, tasks, loop->data);
  scratch = outer, is_in_task = 0;
  return status;
}

static int launch_loop(Task task, void* data, int ignored_count) {
  if (is_in_task) return task(0, &(Group){0, 1}, data);
  return launch(run_task, &(Loop){task, data, scratch.start});
}

int (*NAMED(uf_launch))(Task, void*, int) = launch_loop;

__attribute__((constructor)) static void start(void) { start_pool(THREADS); }
#endif

static void begin(char* memory) {
  scratch.start = scratch.next = memory;
  is_bad_input = 0;
}
