// The few functions of POSIX that the threads and the hooks call.
//
// They are declared here because the toolchain has no headers for some systems, such as Android.
// The opaque types are at least as large as on any of them.
#include <stdint.h>

#ifdef _WIN32
#include "windows.h"
#else

typedef struct { int64_t words[8]; } Mutex, Condition;
typedef struct { int64_t words[16]; } SignalSet;
typedef struct { long seconds, nanoseconds; } Time;
typedef void *Thread;

#ifdef __APPLE__
enum { WALL_CLOCK = 0, MONOTONIC_CLOCK = 6, SET_SIGNAL_MASK = 3 };
#else
enum { WALL_CLOCK = 0, MONOTONIC_CLOCK = 1, SET_SIGNAL_MASK = 2 };
#endif

long time(long *);
int clock_gettime(int clock, Time *);
int getpid(void);
int sched_yield(void);
int sigfillset(SignalSet *);
int pthread_sigmask(int how, const SignalSet *, SignalSet *before);
int pthread_create(Thread *, const void *attributes, void *(*run)(void *), void *argument);
int pthread_join(Thread, void **result);
int pthread_mutex_init(Mutex *, const void *attributes);
int pthread_mutex_lock(Mutex *);
int pthread_mutex_unlock(Mutex *);
int pthread_cond_init(Condition *, const void *attributes);
int pthread_cond_destroy(Condition *);
int pthread_cond_wait(Condition *, Mutex *);
int pthread_cond_timedwait(Condition *, Mutex *, const Time *);
int pthread_cond_broadcast(Condition *);

// Returns the nanoseconds of a monotonic clock.
static inline int64_t now(void) {
  Time time;
  clock_gettime(MONOTONIC_CLOCK, &time);
  return time.seconds * INT64_C(1000000000) + time.nanoseconds;
}
#endif
