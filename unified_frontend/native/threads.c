// The threads of one model. It is linked only into code that has parallel loops.
//
// A loop has a task for each thread. A thread takes its own task first, which keeps its data in
// its cache, and then any that nobody has begun. So the caller never waits for a worker to wake.
// Workers start on demand and end when idle, and a forked child starts its own.
#include <stdatomic.h>

#include "support.h"
#include "system.h"

enum {
  SPIN = 1000000,        // A thread waits awake for this many nanoseconds.
  STALL = 1500000,       // A wait this long means that a worker has lost its core.
  ALONE_PER_STALL = 20,  // The caller then works alone, for this many times as long.
  IDLE_SECONDS = 2,
};

typedef struct {
  uf_context *context;
  uf_task *task;
  void *captures;
  int64_t steps;
} Loop;

typedef union {
  struct {
    atomic_int has_task;
    enum { ABSENT, RUNNING, ENDED } state;
    Thread thread;
    uf_pool *pool;
  };
  char own_cache_lines[128];
} Worker;

struct uf_pool {
  Worker workers[UF_MOST_THREADS];  // The first stands for the caller.
  atomic_int process;               // It is negative while that process sets the pool up.
  atomic_int is_taken, awake, unfinished, has_failed, is_caller_asleep, is_closing;
  int count;
  Loop loop;
  int64_t alone_until;
  Mutex lock;
  Condition work, done;
};

_Static_assert(sizeof(uf_pool) <= UF_POOL_BYTES, "the caller provides the pool's memory");

// Returns whether `value` became zero, or else nonzero, before the time was up.
static bool spin_until(atomic_int *value, bool is_zero) {
  for (int64_t end = 0, turn = 1; (*value == 0) != is_zero; ++turn) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (turn % 512) continue;
    sched_yield();  // On a busy core, the thread that it waits for may be next.
    if (!end) end = now() + SPIN;
    if (now() > end) return false;
  }
  return true;
}

static void run_task(uf_pool *pool, int number) {
  Loop *loop = &pool->loop;
  int64_t share = (loop->steps + pool->count - 1) / pool->count, begin = number * share;
  int64_t end = uf_minimum(begin + share, loop->steps);
  uf_thread *memory = loop->context->threads + 1 + number;
  memory->context = loop->context;
  if (begin < end && loop->task(memory, loop->captures, begin, end)) {
    uf_release_all(memory);
    pool->has_failed = 1;
  }
}

static void run_tasks(uf_pool *pool, int own) {
  for (int step = 0; step < pool->count; ++step) {
    int number = (own + step) % pool->count;
    atomic_int *has_task = &pool->workers[number].has_task;
    if (!*has_task || !atomic_exchange(has_task, 0)) continue;
    run_task(pool, number);
    if (--pool->unfinished == 0 && pool->is_caller_asleep) {
      pthread_mutex_lock(&pool->lock);
      pthread_cond_broadcast(&pool->done);
      pthread_mutex_unlock(&pool->lock);
    }
  }
}

// Returns whether the worker should go on.
static bool sleep_until_needed(uf_pool *pool, Worker *self) {
  Time end;
  clock_gettime(WALL_CLOCK, &end);
  end.seconds += IDLE_SECONDS;
  pthread_mutex_lock(&pool->lock);
  --pool->awake;
  bool goes_on = !pool->is_closing &&
                 (self->has_task || !pthread_cond_timedwait(&pool->work, &pool->lock, &end));
  if (goes_on) ++pool->awake;
  if (!goes_on && !pool->is_closing) self->state = ENDED;
  pthread_mutex_unlock(&pool->lock);
  return goes_on;
}

static void *serve(void *argument) {
  Worker *self = argument;
  uf_pool *pool = self->pool;
  while (!pool->is_closing && (spin_until(&self->has_task, 0) || sleep_until_needed(pool, self))) {
    run_tasks(pool, self - pool->workers);
  }
  return 0;
}

static void wake_workers(uf_pool *pool) {
  pthread_mutex_lock(&pool->lock);
  for (Worker *worker = pool->workers + 1; worker < pool->workers + pool->count; ++worker) {
    if (pool->is_closing || worker->state == RUNNING) continue;
    if (worker->state == ENDED) pthread_join(worker->thread, 0);
    SignalSet all, before;  // Signals are for the program's own threads.
    sigfillset(&all);
    pthread_sigmask(SET_SIGNAL_MASK, &all, &before);
    worker->state = pthread_create(&worker->thread, 0, serve, worker) ? ABSENT : RUNNING;
    pthread_sigmask(SET_SIGNAL_MASK, &before, 0);
    pool->awake += worker->state == RUNNING;
  }
  pthread_cond_broadcast(&pool->work);
  pthread_mutex_unlock(&pool->lock);
}

static void wait_for_workers(uf_pool *pool, int64_t start) {
  if (!pool->unfinished) return;
  int64_t own_end = now();
  if (!spin_until(&pool->unfinished, 1)) {
    pthread_mutex_lock(&pool->lock);
    pool->is_caller_asleep = 1;
    while (pool->unfinished) pthread_cond_wait(&pool->done, &pool->lock);
    pool->is_caller_asleep = 0;
    pthread_mutex_unlock(&pool->lock);
  }
  int64_t end = now(), lost = (end - own_end) - (own_end - start) * (pool->count - 1);
  if (lost > STALL) pool->alone_until = end + ALONE_PER_STALL * lost;
}

// Takes the pool for one loop, and sets it up if it is new or a fork has copied it. The process's
// id tells that, since a handler from `pthread_atfork` would outlive an unloaded library.
static bool take(uf_pool *pool, int count) {
  int process = getpid(), owner = pool->process;
  if (owner == process) return !atomic_exchange(&pool->is_taken, 1);
  if (owner == -process || !atomic_compare_exchange_strong(&pool->process, &owner, -process)) {
    return false;
  }
  pthread_mutex_init(&pool->lock, 0);
  pthread_cond_init(&pool->work, 0);
  pthread_cond_init(&pool->done, 0);
  for (Worker *worker = pool->workers; worker < pool->workers + count; ++worker) {
    worker->has_task = 0, worker->state = ABSENT, worker->pool = pool;
  }
  pool->count = count, pool->awake = 0, pool->is_caller_asleep = 0, pool->is_taken = 1;
  pool->process = process;
  return true;
}

// A second caller finds the pool taken and works alone, as does a loop inside a task.
int32_t uf_launch(uf_thread *thread, uf_task *task, void *captures, int64_t steps) {
  uf_context *context = thread->context;
  uf_pool *pool = context->pool;
  if (steps < 2 || !pool || thread != context->threads || !take(pool, context->thread_count)) {
    return task(thread, captures, 0, steps);
  }
  int64_t start = now();
  if (start < pool->alone_until) {
    pool->is_taken = 0;
    return task(thread, captures, 0, steps);
  }
  pool->loop = (Loop){context, task, captures, steps};
  pool->has_failed = 0, pool->unfinished = pool->count;
  for (int number = pool->count - 1; number >= 0; --number) pool->workers[number].has_task = 1;
  if (pool->awake < pool->count - 1) wake_workers(pool);
  run_tasks(pool, 0);
  wait_for_workers(pool, start);
  int32_t status = -pool->has_failed;
  pool->is_taken = 0;
  return status;
}

// Ends the workers. A thread that keeps calling does not delay that, and then works alone.
void uf_close_pool(uf_pool *pool) {
  if (pool->process != getpid()) return;
  pthread_mutex_lock(&pool->lock);
  pool->is_closing = 1;
  pthread_cond_broadcast(&pool->work);
  pthread_mutex_unlock(&pool->lock);
  for (Worker *worker = pool->workers + 1; worker < pool->workers + pool->count; ++worker) {
    if (worker->state != ABSENT) pthread_join(worker->thread, 0);
  }
  if (atomic_exchange(&pool->is_taken, 1)) return;
  pthread_cond_destroy(&pool->work);
  pthread_cond_destroy(&pool->done);
}
