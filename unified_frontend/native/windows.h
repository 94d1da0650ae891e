// What `system.h` declares, in terms of the Windows API. The linker imports each IMPORTED function.
#define IMPORTED __attribute__((dllimport))

typedef struct { void *state; } Mutex, Condition;
typedef struct { int64_t seconds; } Time;
typedef struct { void *handle, *(*run)(void *), *argument; } Thread;
typedef int SignalSet;

enum { WALL_CLOCK, SET_SIGNAL_MASK, FOREVER = -1 };

IMPORTED void AcquireSRWLockExclusive(Mutex *);
IMPORTED void ReleaseSRWLockExclusive(Mutex *);
IMPORTED int SleepConditionVariableSRW(Condition *, Mutex *, uint32_t milliseconds, uint32_t flags);
IMPORTED void WakeAllConditionVariable(Condition *);
IMPORTED void *CreateThread(void *, size_t stack, uint32_t (*)(void *), void *, uint32_t, void *);
IMPORTED uint32_t WaitForSingleObject(void *handle, uint32_t milliseconds);
IMPORTED int CloseHandle(void *handle);
IMPORTED int SwitchToThread(void);
IMPORTED uint64_t GetTickCount64(void);
IMPORTED int QueryPerformanceCounter(int64_t *ticks);
IMPORTED int QueryPerformanceFrequency(int64_t *ticks_per_second);

// Windows has neither forks nor signal masks.
#define getpid() 1
#define sigfillset(set)
#define pthread_sigmask(how, set, before)

#define time(unused) (int64_t)(GetTickCount64() / 1000)
#define clock_gettime(clock, result) ((result)->seconds = time(0))
#define sched_yield SwitchToThread
#define pthread_mutex_init(mutex, attributes) (*(mutex) = (Mutex){0})
#define pthread_mutex_lock AcquireSRWLockExclusive
#define pthread_mutex_unlock ReleaseSRWLockExclusive
#define pthread_cond_init(condition, attributes) (*(condition) = (Condition){0})
#define pthread_cond_destroy(condition)
#define pthread_cond_wait(condition, mutex) SleepConditionVariableSRW(condition, mutex, FOREVER, 0)
#define pthread_cond_broadcast WakeAllConditionVariable

static inline int pthread_cond_timedwait(Condition *condition, Mutex *mutex, const Time *end) {
  int64_t seconds = uf_maximum(end->seconds - time(0), 0);
  return !SleepConditionVariableSRW(condition, mutex, 1000 * seconds, 0);
}

static inline uint32_t run_thread(void *thread) {
  ((Thread *)thread)->run(((Thread *)thread)->argument);
  return 0;
}

static inline int pthread_create(Thread *thread, void *unused, void *(*run)(void *), void *data) {
  thread->run = run, thread->argument = data;
  return !(thread->handle = CreateThread(0, 0, run_thread, thread, 0, 0));
}

static inline void pthread_join(Thread thread, void **unused) {
  WaitForSingleObject(thread.handle, FOREVER);
  CloseHandle(thread.handle);
}

static inline int64_t now(void) {
  int64_t ticks, per_second;
  QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&per_second);
  return ticks / per_second * 1000000000 + ticks % per_second * 1000000000 / per_second;
}
