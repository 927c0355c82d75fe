// Programs that use ape.h on the stubs. The first argument names one. It prints the message of each failure that it
// expects, and ends with status 1 at the first check that fails.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stub.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
#define SUCCEEDS(call) CHECK((call) == APE_STATUS_SUCCESS)
#define FAILS(status, call) (CHECK((call) == APE_STATUS_##status), puts(apeGetLastError()))

// Matrices of any size, with no memory.
#define NOWHERE(index) ((void *)(2 * STUB_NOWHERE + ((Address)(index) << 44)))

static const float ONE = 1, ZERO = 0;
static apeHandle_t handle;
static char **arguments;  // after the scenario's name

static void check(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nThe last error: %s\n", line, text, apeGetLastError());
  _exit(1);
}

static Status sgemm(apeHandle_t own, i64 m, i64 n, i64 k) {
  return apeSgemm(own, APE_OP_N, APE_OP_N, m, n, k, &ONE, NOWHERE(0), m, NOWHERE(1), k, &ZERO, NOWHERE(2), m);
}

// A call that is planned, and launches kernels. Each variant has a key of its own.
static Status large(int variant) {
  const i64 before = stub[STUB_LAUNCHES];
  const Status status = sgemm(handle, 4096 + 256 * variant, 4096, 4096);
  CHECK(status || stub[STUB_LAUNCHES] > before);
  return status;
}

static void small(apeHandle_t own) {
  const double a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 10, 100}, alpha = 2, beta = -1;
  double c[] = {2, 4};
  SUCCEEDS(apeDgemm(own, APE_OP_N, APE_OP_N, 2, 1, 3, &alpha, a, 2, b, 3, &beta, c, 2));
  CHECK(c[0] == 2 * 531 - 2 && c[1] == 2 * 642 - 4);
}

static Status int16(void) {
  const int32_t alpha = 1, beta = 0;
  return apeGemmInt16(handle, APE_OP_N, APE_OP_T, 70, 60, 50, &alpha, NOWHERE(0), 70, NOWHERE(1), 60, &beta, NOWHERE(2),
                      70);
}

// Return how many answers helpers have begun, and the process that began the last.
static int answers(pid_t *last) {
  FILE *file = fopen(getenv("STUB_ANSWERS"), "r");
  int count = 0;
  for (pid_t process = 0; file && fscanf(file, "%d", &process) == 1; count++)
    if (last) *last = process;
  if (file) fclose(file);
  return count;
}

static pid_t helper(void) {
  pid_t last = 0;
  CHECK(answers(&last) && last > 1);
  return last;
}

static bool has_ended(pid_t process) {
  char path[64], state = 'Z';
  snprintf(path, sizeof path, "/proc/%d/stat", process);
  FILE *file = fopen(path, "r");
  if (file && fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = 'Z';
  if (file) fclose(file);
  return state == 'Z';
}

static void await_the_end_of(pid_t process) {
  for (int i = 0; i < 6000 && !has_ended(process); i++) usleep(10000);
  CHECK(has_ended(process));
}

static void use_device(int device) {
  void *context = NULL;
  CHECK(!cuDevicePrimaryCtxRetain(&context, device) && !cuCtxSetCurrent(context));
}

static Stream new_stream(apeHandle_t own) {
  Stream stream = NULL;
  CHECK(!cuStreamCreate(&stream, 0));
  SUCCEEDS(apeSetStream(own, stream));
  return stream;
}

static void nothing_has_happened(void) { CHECK(!stub[STUB_LAUNCHES] && !stub[STUB_GEMMS] && !answers(NULL)); }

// Every argument is wrong at first, and each call mends the one that the last complained of.
static void bad_arguments(void) {
  float a[64] = {1}, b[64] = {1}, c[64] = {7};
  i64 x[] = {3, -1, -1, -2, -3, 3, 2, 1, -1, 0, 0, 0, 0, 0};
  const i64 mended[] = {APE_OP_T, APE_OP_C, 2, 3, 4, 4, 3, 2, 1, (i64)&ONE, (i64)&ZERO, (i64)a, (i64)b, (i64)c};
  for (size_t i = 0; i < LENGTH(x); x[i] = mended[i], i++)
    FAILS(INVALID_VALUE, apeSgemmStridedBatched(handle, (apeOperation_t)x[0], (apeOperation_t)x[1], x[2], x[3], x[4],
                                                (float *)x[9], (float *)x[11], x[5], 0, (float *)x[12], x[6], 0,
                                                (float *)x[10], (float *)x[13], x[7], 0, x[8]));
  FAILS(INVALID_VALUE, apeSgemm(handle, 0, 0, 2, 2, 2, &ONE, a, 2, c, 2, &ZERO, c, 2));
  FAILS(INVALID_VALUE, apeCgemm(handle, 0, 0, 2, 2, 2, a, (char *)NOWHERE(0) + 4, 2, b, 2, a, NOWHERE(2), 2));
  FAILS(INVALID_VALUE, apeSgemm(handle, 0, 0, 2, 2, 2, &ONE, a, 2, b, INT64_MAX, &ZERO, c, 2));
  FAILS(INVALID_VALUE, apeSetAlgo(handle, (apeAlgo_t)0));
  SUCCEEDS(apeSetAlgo(handle, APE_ALGO_FP64R));
  FAILS(INVALID_VALUE, apeSgemm(handle, 0, 0, 2, 2, 2, &ONE, a, 2, b, 2, &ZERO, c, 2));
  FAILS(INVALID_VALUE, sgemm(NULL, 2, 2, 2));
  CHECK(apeCreate(NULL) && apeDestroy(NULL) && apeSetStream(NULL, NULL) && apeSetAlgo(NULL, APE_ALGO_AUTO));
  nothing_has_happened();
  SUCCEEDS(apeSetAlgo(handle, APE_ALGO_AUTO));
  FAILS(INVALID_VALUE, apeSgemmStridedBatched(handle, 0, 0, 2, 2, 2, &ONE, a, 2, 4, b, 2, 4, &ZERO, c, 2, 0, 2));
  CHECK(!stub[STUB_LAUNCHES] && !stub[STUB_GEMMS] && c[0] == 7);
}

static void quick_returns(void) {
  SUCCEEDS(apeSgemm(handle, 0, 0, 0, 5, 5, &ONE, NULL, 1, NULL, 5, &ZERO, NULL, 1));
  SUCCEEDS(apeSgemm(handle, 0, 0, 5, 0, 5, &ONE, NULL, 5, NULL, 5, &ZERO, NULL, 5));
  SUCCEEDS(apeSgemm(handle, 0, 0, 5, 5, 0, &ONE, NULL, 5, NULL, 1, &ONE, NULL, 5));
  SUCCEEDS(apeSgemm(handle, 0, 0, 5, 5, 5, &ZERO, NULL, 5, NULL, 5, &ONE, NULL, 5));
  SUCCEEDS(apeSgemmStridedBatched(handle, 0, 0, 5, 5, 5, &ONE, NULL, 5, 0, NULL, 5, 0, &ZERO, NULL, 5, 0, 0));
  nothing_has_happened();
  CHECK(!stub_context());
}

static void small_calls(void) {
  for (int i = 0; i < 3; i++) small(handle);
  CHECK(stub[STUB_GEMMS] == 3 && stub[STUB_HANDLES] == 1);
  printf("%d answers\n", answers(NULL));
}

static void repeats(void) {
  SUCCEEDS(large(0));
  const i64 asked = answers(NULL), modules = stub[STUB_MODULES], launches = stub[STUB_LAUNCHES];
  apeHandle_t other = NULL;
  SUCCEEDS(apeCreate(&other));
  new_stream(other);
  SUCCEEDS(large(0));
  SUCCEEDS(apeSgemm(other, 0, 0, 4096, 4096, 4096, &(float){-1}, NOWHERE(3), 4096, NOWHERE(4), 4096, &ZERO, NOWHERE(5),
                    4096));
  CHECK(answers(NULL) == asked && stub[STUB_MODULES] == modules && stub[STUB_LAUNCHES] == 3 * launches);
  CHECK(!stub[STUB_WAITS] && !stub[STUB_WORKSPACE_BYTES]);
  SUCCEEDS(apeDestroy(other));
  CHECK(!stub[STUB_TRIMS]);
  SUCCEEDS(apeDestroy(handle));
  CHECK(stub[STUB_TRIMS] == 1);
  SUCCEEDS(apeCreate(&handle));
}

static i64 launches_with(i64 free_bytes, Status expected) {
  const i64 before = stub[STUB_LAUNCHES];
  stub[STUB_FREE_BYTES] = free_bytes;
  CHECK(sgemm(handle, 8192, 8192, 8192) == expected);
  return stub[STUB_LAUNCHES] - before;
}

static void full_card(void) {
  SUCCEEDS(apeSetAlgo(handle, APE_ALGO_FP32F));
  const i64 usual = launches_with((i64)8 << 30, APE_STATUS_SUCCESS);
  CHECK(launches_with(200 << 20, APE_STATUS_SUCCESS) > usual);
  CHECK(launches_with(1 << 20, APE_STATUS_OUT_OF_MEMORY) == 0);
  puts(apeGetLastError());
  CHECK(launches_with((i64)8 << 30, APE_STATUS_SUCCESS) == usual);
}

// The card must be one whose large products call cuBLAS.
static void device_failures(void) {
  stub[STUB_FAILING_LOAD] = 2;
  FAILS(DEVICE_ERROR, large(0));
  stub[STUB_FAILING_HANDLE] = 1;
  FAILS(OUT_OF_MEMORY, large(0));
  stub[STUB_FAILING_LAUNCH] = 1;
  FAILS(DEVICE_ERROR, large(0));
  stub[STUB_FAILING_GEMM] = 1;
  FAILS(DEVICE_ERROR, large(0));
  stub[STUB_DOWNLOADED_WORD] = 1;
  FAILS(OVERFLOW, int16());
  stub[STUB_DOWNLOADED_WORD] = 0;
  SUCCEEDS(int16());
  SUCCEEDS(large(0));
  CHECK(stub[STUB_HANDLES] == 1);
}

static void unusable_card(void) {
  FAILS(UNAVAILABLE, large(0));
  small(handle);
}

static void ignore(int signal) { (void)signal; }

// The arguments are a status, and then names and values of variables that cause it. A profiler's signals keep coming.
static void mended(void) {
  char *before[8] = {0}, **pairs = arguments + 1;
  for (int i = 0; pairs[i]; i += 2) {
    before[i] = getenv(pairs[i]);
    setenv(pairs[i], pairs[i + 1], 1);
  }
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
  CHECK((int)large(0) == atoi(arguments[0]));
  puts(apeGetLastError());
  CHECK(!stub[STUB_LAUNCHES] && waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
  if (answers(NULL)) await_the_end_of(helper());
  for (int i = 0; pairs[i]; i += 2) CHECK(!(before[i] ? setenv(pairs[i], before[i], 1) : unsetenv(pairs[i])));
  SUCCEEDS(large(0));
}

static void killed_helpers(void) {
  setenv("STUB_TROUBLE", "dies once in mid-answer", 1);
  SUCCEEDS(large(0));
  const pid_t second = helper();
  CHECK(!kill(second, SIGKILL));
  await_the_end_of(second);
  SUCCEEDS(large(0));
  CHECK(helper() == second);
  SUCCEEDS(large(1));
  CHECK(helper() != second);
}

// It has a file open that children would inherit, and runs until its input ends.
static void idle(void) {
  CHECK(fcntl(STDOUT_FILENO, F_DUPFD, 100) >= 100);
  SUCCEEDS(large(0));
  CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
  puts("ready");
  fflush(stdout);
  CHECK(getchar() == EOF);
}

// As a daemon does, it ignores its children, blocks signals and closes files that it does not know.
static void careless_host(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  signal(SIGCHLD, SIG_IGN);
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  SUCCEEDS(large(0));
  CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0 && fcntl(STDOUT_FILENO, F_GETFD) < 0);
  const pid_t first = helper();
  for (int file = 3; file < 64; file++) close(file);
  await_the_end_of(first);
  int ends[2];
  CHECK(!pipe2(ends, O_NONBLOCK));
  for (int file = 3; file < 16; file++) CHECK(dup2(ends[1], file) == file);
  SUCCEEDS(large(1));
  CHECK(read(ends[0], &(char){0}, 1) < 0 && errno == EAGAIN);
  for (int file = 3; file < 16; file++) CHECK(write(file, "", 1) == 1);
}

// The child outlives its parent, and must not keep the parent's helper alive.
static void forks(void) {
  int checked[2];
  small(handle);
  SUCCEEDS(large(0));
  CHECK(!pipe(checked));
  const pid_t child = fork();
  if (!child) {
    FAILS(UNAVAILABLE, large(0));
    CHECK(sgemm(handle, 2, 2, 2) == APE_STATUS_UNAVAILABLE);
    SUCCEEDS(apeDestroy(handle));
    CHECK(!fflush(stdout) && write(checked[1], "", 1) == 1);
    await_the_end_of(helper());
    _exit(0);
  }
  const pid_t first = helper();
  CHECK(!close(checked[1]) && read(checked[0], &(char){0}, 1) == 1);
  SUCCEEDS(large(1));
  CHECK(helper() == first);
}

static _Thread_local i64 own_entries, own_stream;

// The arguments of a product's kernels start with the sides of its result.
static void check_launch(const char *name, const i64 *words, size_t count) {
  if (strcmp(name, "launch")) return;
  const i64 *sides = (const i64 *)words[2];
  CHECK(sides[0] * sides[1] == own_entries && words[count - 1] == own_stream);
}

static void *work(void *number) {
  unsigned seed = (unsigned)(uintptr_t)number;
  apeHandle_t own = NULL;
  use_device(seed % 2);
  SUCCEEDS(apeCreate(&own));
  own_stream = (i64)new_stream(own);
  for (int i = 0; i < 150; i++) {
    const i64 m = 100 + rand_r(&seed) % 24;
    own_entries = 64 * m;
    SUCCEEDS(apeSetAlgo(own, APE_ALGO_FP32F));
    SUCCEEDS(sgemm(own, m, 64, 64));
    SUCCEEDS(apeSetAlgo(own, APE_ALGO_AUTO));
    small(own);
    char expected[32];
    snprintf(expected, sizeof expected, "`m` is %d,", (int)-m);
    CHECK(sgemm(own, -m, 1, 1) && strstr(apeGetLastError(), expected));
  }
  SUCCEEDS(apeDestroy(own));
  return NULL;
}

// Even one thread's 24 keys do not fit the cache of this build, so programs are dropped however the threads interleave.
static void threads(void) {
  pthread_t all[8];
  stub[STUB_DEVICES] = 2;
  stub_listener = check_launch;
  for (size_t i = 0; i < LENGTH(all); i++) CHECK(!pthread_create(&all[i], NULL, work, (void *)i));
  for (size_t i = 0; i < LENGTH(all); i++) CHECK(!pthread_join(all[i], NULL));
  CHECK(answers(NULL) > 2 * 48 && stub[STUB_LAUNCHES] >= 8 * 150);
}

// Everything is loaded and created for the first time during the capture.
static void capture(void) {
  apeHandle_t other = NULL;
  use_device(0);
  const Stream stream = new_stream(handle);
  CHECK(!cuStreamBeginCapture_v2(stream, 0));
  small(handle);
  SUCCEEDS(large(0));
  FAILS(INVALID_VALUE, int16());
  SUCCEEDS(apeSetAlgo(handle, APE_ALGO_INT16));
  SUCCEEDS(int16());
  SUCCEEDS(apeCreate(&other));
  SUCCEEDS(sgemm(other, 4096, 4096, 4096));
  SUCCEEDS(apeDestroy(other));
  SUCCEEDS(apeDestroy(handle));
  CHECK(!cuStreamEndCapture(stream, &(void *){0}) && !stub[STUB_WAITS]);
  SUCCEEDS(apeCreate(&handle));
}

static void reset(void) {
  small(handle);
  SUCCEEDS(large(0));
  const i64 modules = stub[STUB_MODULES];
  CHECK(!cuDevicePrimaryCtxReset_v2(0));
  FAILS(DEVICE_ERROR, large(0));
  SUCCEEDS(apeDestroy(handle));
  SUCCEEDS(apeCreate(&handle));
  use_device(0);
  small(handle);
  SUCCEEDS(large(0));
  CHECK(stub[STUB_MODULES] == 2 * modules && stub[STUB_HANDLES] == 2);
}

#define NAMED(function) {#function, function}

static const struct {
  const char *name;
  void (*run)(void);
} SCENARIOS[] = {
    NAMED(bad_arguments),   NAMED(quick_returns), NAMED(small_calls), NAMED(repeats),        NAMED(full_card),
    NAMED(device_failures), NAMED(unusable_card), NAMED(mended),      NAMED(killed_helpers), NAMED(idle),
    NAMED(careless_host),   NAMED(forks),         NAMED(threads),     NAMED(capture),        NAMED(reset)};

int main(int count, char **given) {
  size_t i = 0;
  while (count > 1 && i < LENGTH(SCENARIOS) && strcmp(given[1], SCENARIOS[i].name)) i++;
  CHECK(count > 1 && i < LENGTH(SCENARIOS));
  arguments = given + 2;
  SUCCEEDS(apeCreate(&handle));
  SCENARIOS[i].run();
  SUCCEEDS(apeDestroy(handle));
  CHECK(!stub[STUB_FAULTS] && !stub[STUB_WORKSPACE_BYTES]);
  return 0;
}
