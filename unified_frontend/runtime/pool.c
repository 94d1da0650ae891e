// Puts the pool in the place of TVM's.
#include "pool.h"

typedef struct { int64_t type, value; } Argument;
__attribute__((weak)) int (*__TVMBackendParallelLaunch)(Task task, void* data, int count);
void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);

static int launch_or_raise(Task task, void* data, int ignored_count) {
  int status = launch(task, data);
  if (status) TVMFFIErrorSetRaisedFromCStr("MemoryError", "a thread could not get its memory");
  return status;
}

int __tvm_ffi_uf_start_pool(void* self, const Argument* threads, int32_t count, void* result) {
  start_pool(threads->value);
  __TVMBackendParallelLaunch = launch_or_raise;
  return 0;
}
