// The threads of one model. It is linked into each library that has parallel loops.
//
// A loop has a task for each thread. A thread takes its own task first, which keeps its data in
// its cache, and then any that nobody has begun. So the caller never waits for a worker to wake.
// Workers start on demand and end when idle, and a forked child starts its own.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { MOST_THREADS = 256 };
static const int64_t SPIN = 1000000;       // ns for which a thread waits awake
static const int64_t STALL = 1500000;      // a wait this long means that a worker lost its core
static const int64_t ALONE_PER_STALL = 20; // then the caller works alone, this many times as long
static const int IDLE_SECONDS = 2;

// TVM's types for a parallel loop.
typedef struct { void* barrier; int32_t count; } Group;
typedef int (*Task)(int number, Group* group, void* data);

typedef struct {
  _Alignas(128) atomic_int has_task;
  enum { ABSENT, RUNNING, ENDED } state;
  pthread_t thread;
} Worker;

static Worker workers[MOST_THREADS];  // the first stands for the caller
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static atomic_int is_taken, awake, unfinished, has_failed, is_caller_asleep, is_closing;
static Group group = {0, 1};
static Task current_task;
static void* current_data;
static int64_t alone_until;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Whether `value` became zero, or else nonzero, before the time was up.
static int spin_until(atomic_int* value, int is_zero) {
  for (int64_t end = 0, turn = 1; (*value == 0) != is_zero; ++turn) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (turn % 512) continue;
    sched_yield();  // on a busy core, the thread that it waits for may be next
    if (!end) end = now() + SPIN;
    if (now() > end) return 0;
  }
  return 1;
}

static void run_tasks(int own) {
  for (int step = 0; step < group.count; ++step) {
    int number = (own + step) % group.count;
    if (!workers[number].has_task || !atomic_exchange(&workers[number].has_task, 0)) continue;
    if (current_task(number, &group, current_data)) has_failed = 1;
    if (--unfinished == 0 && is_caller_asleep) {
      pthread_mutex_lock(&lock);
      pthread_cond_signal(&done);
      pthread_mutex_unlock(&lock);
    }
  }
}

// Whether the worker should go on.
static int sleep_until_needed(Worker* self) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += IDLE_SECONDS;
  pthread_mutex_lock(&lock);
  --awake;
  int goes_on = !is_closing && (self->has_task || !pthread_cond_timedwait(&work, &lock, &end));
  if (goes_on) ++awake;
  if (!goes_on) self->state = ENDED;
  pthread_mutex_unlock(&lock);
  return goes_on;
}

static void* serve(void* argument) {
  Worker* self = argument;
  while (spin_until(&self->has_task, 0) || sleep_until_needed(self)) run_tasks(self - workers);
  return 0;
}

static void wake_workers(void) {
  pthread_mutex_lock(&lock);
  for (Worker* worker = workers + 1; worker < workers + group.count; ++worker) {
    if (worker->state == RUNNING || is_closing) continue;
    if (worker->state == ENDED) pthread_join(worker->thread, 0);
    sigset_t all, before;  // signals are for the program's own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    worker->state = pthread_create(&worker->thread, 0, serve, worker) ? ABSENT : RUNNING;
    pthread_sigmask(SIG_SETMASK, &before, 0);
    awake += worker->state == RUNNING;
  }
  pthread_cond_broadcast(&work);
  pthread_mutex_unlock(&lock);
}

static void wait_for_workers(int64_t start) {
  if (!unfinished) return;
  int64_t own_end = now();
  if (!spin_until(&unfinished, 1)) {
    pthread_mutex_lock(&lock);
    is_caller_asleep = 1;
    while (unfinished) pthread_cond_wait(&done, &lock);
    is_caller_asleep = 0;
    pthread_mutex_unlock(&lock);
  }
  int64_t end = now(), lost = (end - own_end) - (own_end - start) * (group.count - 1);
  if (lost > STALL) alone_until = end + ALONE_PER_STALL * lost;
}

// A second caller, and a loop inside a task, find the pool taken and run alone.
static int launch(Task task, void* data) {
  Group alone = {0, 1};
  if (group.count == 1 || atomic_exchange(&is_taken, 1)) return task(0, &alone, data);
  int64_t start = now();
  if (start < alone_until) {
    is_taken = 0;
    return task(0, &alone, data);
  }
  current_task = task, current_data = data, has_failed = 0, unfinished = group.count;
  for (int number = group.count - 1; number >= 0; --number) workers[number].has_task = 1;
  if (awake < group.count - 1) wake_workers();
  run_tasks(0);
  wait_for_workers(start);
  int status = -has_failed;
  is_taken = 0;
  return status;
}

static void forget_workers(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  work = done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  is_taken = awake = is_caller_asleep = 0;
  for (int number = 0; number < MOST_THREADS; ++number) {
    workers[number].state = ABSENT, workers[number].has_task = 0;
  }
}

// Called once, before the model runs.
static void start_pool(int64_t threads) {
  group.count = threads < MOST_THREADS ? threads : MOST_THREADS;
  pthread_atfork(0, 0, forget_workers);
}

__attribute__((destructor)) static void end_workers(void) {
  pthread_mutex_lock(&lock);
  is_closing = 1;
  pthread_cond_broadcast(&work);
  pthread_mutex_unlock(&lock);
  for (Worker* worker = workers + 1; worker < workers + group.count; ++worker) {
    if (worker->state != ABSENT) pthread_join(worker->thread, 0);
  }
}
