// The memory of a model's calls. It is freestanding: the context brings the allocator.
//
// A thread keeps the blocks that it has released, so that a later call touches no new pages.
#include "support.h"

struct uf_block {
  uf_block *next;
  int64_t bytes;
};

static char *aligned(char *address) { return address + -(uintptr_t)address % UF_ALIGNMENT; }
static char *data_of(uf_block *block) { return aligned((char *)(block + 1)); }

static void push(uf_block **list, uf_block *block) { block->next = *list, *list = block; }

static uf_block *pop(uf_block **link) {
  uf_block *block = *link;
  *link = block->next;
  return block;
}

static uf_block **find_used(uf_thread *thread, char *data) {
  uf_block **link = &thread->used;
  while (*link && data_of(*link) != data) link = &(*link)->next;
  return link;
}

char *uf_allocate_result(uf_thread *thread, int64_t bytes) {
  bytes = uf_maximum(bytes, 0);
  if (!thread->context->allocate || (uint64_t)bytes > SIZE_MAX / 2) return 0;
  uf_block *block = thread->context->allocate(sizeof *block + UF_ALIGNMENT + bytes);
  if (!block) return 0;
  block->bytes = bytes;
  push(&thread->used, block);
  return data_of(block);
}

// The smallest spare block that fits is reused. If none fits, a new one replaces the largest, so
// there are never more blocks than have been in use at once.
char *uf_allocate(uf_thread *thread, int64_t bytes) {
  uf_block **fitting = 0, **largest = 0;
  for (uf_block **link = &thread->spare; *link; link = &(*link)->next) {
    int64_t size = (*link)->bytes;
    if (size >= bytes && (!fitting || size < (*fitting)->bytes)) fitting = link;
    if (!largest || size > (*largest)->bytes) largest = link;
  }
  if (fitting) {
    push(&thread->used, pop(fitting));
    return data_of(thread->used);
  }
  if (largest) thread->context->free(pop(largest));
  return uf_allocate_result(thread, bytes);
}

char *uf_scratch(uf_thread *thread, int64_t bytes) {
  char *data = thread->stack ? aligned(thread->stack) : 0;
  if (!data || bytes > thread->stack_end - data) return uf_allocate(thread, bytes);
  thread->stack = data + uf_maximum(bytes, 0);
  return data;
}

int32_t uf_release(uf_thread *thread, char *data) {
  uf_block **link = find_used(thread, data);
  if (*link) {
    push(&thread->spare, pop(link));
  } else {
    thread->stack = data;
  }
  return 0;
}

void uf_release_all(uf_thread *thread) {
  while (thread->used) push(&thread->spare, pop(&thread->used));
}

void uf_hand_over(uf_thread *thread, char *data, uf_result *result) {
  result->data = data;
  result->allocation = pop(find_used(thread, data));
}

void uf_free_memory(uf_context *context) {
  int64_t tasks = context->pool ? context->thread_count : 0;
  for (uf_thread *thread = context->threads; thread <= context->threads + tasks; ++thread) {
    while (thread->spare) context->free(pop(&thread->spare));
  }
}

#ifdef UF_WITH_HOOKS
#include "system.h"

// Polling takes Python's GIL, so it happens only once in a second.
bool uf_poll_at_times(uf_context *context) {
  int64_t second = time(0);
  if (second == context->polled_at) return false;
  context->polled_at = second;
  return context->poll();
}

// A step below zero only starts the clock.
void uf_time_kernel(uf_context *context, int32_t step) {
  int64_t time = now();
  if (step >= 0) context->nanoseconds[step] += time - context->kernel_started_at;
  context->kernel_started_at = time;
}
#endif
