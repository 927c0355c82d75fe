// Programs that call cuBLAS and know nothing of ape. The first argument names one. A product that reaches the stub
// cuBLAS has the status LEFT.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vendor_stub.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { TAKEN = 0, LEFT = 77, LARGE = 4096 };

int cublasSgemm_v2(VendorHandle *, int, int, int, int, int, const float *, Address, int, Address, int, const float *,
                   Address, int);

static char **arguments;

static void check(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, text);
  _exit(1);
}

static int sgemm(Stream stream, int n) {
  VendorHandle handle = {.release = 13, .stream = stream, .status = LEFT};
  const int status = cublasSgemm_v2(&handle, 0, 0, n, n, n, &(float){1}, 2 * STUB_NOWHERE, n, 3 * STUB_NOWHERE, n,
                                    &(float){0}, 4 * STUB_NOWHERE, n);
  CHECK(handle.calls == (status == LEFT));
  return status;
}

static void succeeds(pid_t child) {
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && !status);
}

static void small(void) { CHECK(sgemm(NULL, 8) == LEFT); }

static void large(void) { CHECK(sgemm(NULL, LARGE) == TAKEN); }

static void unplanned(void) {
  for (int i = 0; i < 5; i++) CHECK(sgemm(NULL, LARGE) == LEFT);
}

// One child comes before CUDA has started, one after, and one is another program.
static void family(void) {
  pid_t child = 0;
  small();
  if (!(child = fork())) large(), exit(0);
  succeeds(child);
  large();
  if (!(child = fork())) CHECK(sgemm(NULL, LARGE) == LEFT), exit(0);
  succeeds(child);
  if (!(child = fork())) execl(arguments[0], arguments[0], "small", NULL), _exit(1);
  succeeds(child);
  large();
}

static void killed(void) {
  small();
  large();
  raise(SIGKILL);
}

static void *work(void *number) {
  void *context = NULL, *graph = NULL;
  Stream stream = NULL;
  CHECK(!cuDevicePrimaryCtxRetain(&context, (int)((uintptr_t)number % 2)) && !cuCtxSetCurrent(context));
  CHECK(!cuStreamCreate(&stream, 0));
  for (int i = 0; i < 40; i++) {
    if (i % 4 == 1) CHECK(!cuStreamBeginCapture_v2(stream, 0));
    CHECK(sgemm(stream, 2048 + 256 * (i % 3)) == TAKEN && sgemm(stream, 8) == LEFT);
    if (i % 4 == 2) CHECK(!cuStreamEndCapture(stream, &graph) && !cuGraphDestroy(graph));
    void *library = dlopen(arguments[3], RTLD_LAZY);
    CHECK(library && ((int (*)(int))(uintptr_t)dlsym(library, "linked"))(8) == LEFT && !dlclose(library));
  }
  return NULL;
}

// A sanitizer must be the first library, so this attaches the interposer, which is its argument. Each thread also loads
// and unloads a caller, which is the next argument.
static void threads(void) {
  pthread_t all[6];
  void *interposer = dlopen(arguments[2], RTLD_LAZY | RTLD_GLOBAL);
  CHECK(interposer && ((bool (*)(void))(uintptr_t)dlsym(interposer, "ape_attach"))());
  stub[STUB_DEVICES] = 2;
  CHECK(!cuInit(0));
  for (size_t i = 0; i < LENGTH(all); i++) CHECK(!pthread_create(&all[i], NULL, work, (void *)i));
  for (size_t i = 0; i < LENGTH(all); i++) CHECK(!pthread_join(all[i], NULL));
}

// The sanitizer cannot see the loader's lock, under which this function reads the loader's list.
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void) { return "race:rebind_if_new"; }

#define NAMED(function) {#function, function}

static const struct {
  const char *name;
  void (*run)(void);
} SCENARIOS[] = {NAMED(small), NAMED(large), NAMED(unplanned), NAMED(family), NAMED(killed), NAMED(threads)};

int main(int count, char **given) {
  size_t i = 0;
  while (count > 1 && i < LENGTH(SCENARIOS) && strcmp(given[1], SCENARIOS[i].name)) i++;
  CHECK(count > 1 && i < LENGTH(SCENARIOS));
  arguments = given;
  SCENARIOS[i].run();
  CHECK(!stub[STUB_FAULTS] && !stub[STUB_WORKSPACE_BYTES]);
  return 0;
}
