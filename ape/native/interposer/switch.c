#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "interposer.h"

enum { CUBLAS_NOT_INITIALIZED = 1, CUBLAS_EXECUTION_FAILED = 13 };
enum { COMPUTE_32F = 68, COMPUTE_32F_FAST_16F = 74, COMPUTE_32F_FAST_TF32 = 77 };
enum { DEFAULT_MATH, TENSOR_OP_MATH, PEDANTIC_MATH, TF32_MATH, FIRST_FLAG, BF16X9_MATH = 4, FIXED_POINT_MATH = 8 };

// From 1 on, as in ape.h.
static const char *const ALGOS[] = {"auto",  "auto_strict", "native", "fp32f",  "fp32b",
                                    "fp32t", "int16",       "fp64r",  "fp16x2", "tf32"};

static _Atomic i64 algo;  // 0 while routing is off
static _Thread_local i64 threads_algo;

// What NVIDIA's variables say, as cuBLAS reads them once.
static bool is_tf32_forced, is_tf32_forbidden, emulates[2];

static i64 algo_named(const char *name) {
  for (size_t i = 0; name && i < LENGTH(ALGOS); i++)
    if (!strcmp(name, ALGOS[i])) return (i64)i + 1;
  return 0;
}

// Turn routing on with the algo of this name, or off with any other name.
SHARED void ape_route(const char *name) { algo = algo_named(name); }

// The same for this thread alone, whatever the process does. Its calls are then ape's own, and are not counted.
SHARED void ape_route_this_thread(const char *name) { threads_algo = algo_named(name); }

static bool is_set_to(const char *variable, const char *value) {
  const char *found = getenv(variable);
  return found && !strcmp(found, value);
}

__attribute__((constructor)) static void set_up(void) { ape_route(getenv("APE_ALGO")); }

static void read_variables(void) {
  is_tf32_forced = is_set_to("NVIDIA_TF32_OVERRIDE", "1");
  is_tf32_forbidden = is_set_to("NVIDIA_TF32_OVERRIDE", "0");
  emulates[0] = is_set_to("CUBLAS_EMULATE_SINGLE_PRECISION", "1");
  emulates[1] = is_set_to("CUBLAS_EMULATE_DOUBLE_PRECISION", "1");
}

Reason by_size(Call *call, i64 b_type, i64 c_type) {
  const i64 type = call->product.type;
  call->flops = flops_of(&call->product.shape, type) * ENTRY[call->index].factor / 2;
  if (kind_of(type) == OTHER_TYPE) return NARROW_TYPE;
  if (b_type != type || c_type != type) return ODD_ARGUMENTS;
  return is_automatic(call->algo) && !is_worth_planning(&call->product, call->flops) ? TOO_SMALL : TAKEN;
}

// A named algo takes a call whatever precision that asks for. Old callers give a data type in place of a compute type.
Reason by_precision(const Call *call, i64 compute, i64 math_mode) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_variables);
  const bool is_wide = is_double(call->product.type);
  const i64 plain = is_wide ? COMPUTE_64F : COMPUTE_32F, math = math_mode % FIRST_FLAG;
  const bool is_fast = !is_wide && compute >= COMPUTE_32F_FAST_16F && compute <= COMPUTE_32F_FAST_TF32;
  const bool is_plain = compute == plain || compute == call->product.type, is_pedantic = compute == plain + 1;
  if (!is_plain && !is_fast && !is_pedantic) return MODE_CHOSEN;
  if (!is_automatic(call->algo)) return TAKEN;
  if (is_pedantic || math == PEDANTIC_MATH) return MODE_CHOSEN;
  const bool asks_for_tf32 = compute == COMPUTE_32F_FAST_TF32 || math == TF32_MATH;
  const bool asks_for_halves = (is_fast && compute != COMPUTE_32F_FAST_TF32) || math == TENSOR_OP_MATH;
  if (!is_wide && (is_tf32_forced || asks_for_halves || (asks_for_tf32 && !is_tf32_forbidden))) return TF32_ALLOWED;
  return emulates[is_wide] || math_mode & (is_wide ? FIXED_POINT_MATH : BF16X9_MATH) ? MODE_CHOSEN : TAKEN;
}

void offer(Call *call, Stream stream) {
  const int counter = threads_algo ? UNCOUNTED : (int)call->index * TYPE_COUNT + kind_of(call->product.type);
  call->verdict = ape_offer(&call->product, call->algo, stream, counter);
}

int intercept(Index index, Release release, const i64 words[]) {
  const Function real = (Function)(uintptr_t)real_function(index, release);
  int *depth = ape_depth();
  Call call = {.index = index, .release = release, .words = words, .algo = threads_algo ? threads_algo : algo};
  if (!real) return CUBLAS_NOT_INITIALIZED;
  if (!call.algo || *depth) return real(EACH_WORD(AS_WORD));
  ++*depth;  // for what the planner calls, and since cuBLAS calls cuBLASLt
  (index == AT_cublasLtMatmul ? judge_lt : judge_blas)(&call);
  const bool is_half_done = call.verdict.reason == HALF_DONE, is_a_solver = ENTRY[index].library == CUSOLVER;
  if (is_half_done) call.verdict.reason = FAILED;
  if (!threads_algo) count(&call);
  *depth -= is_a_solver;  // whose own products may gain
  const int status = is_half_done ? CUBLAS_EXECUTION_FAILED : call.verdict.reason ? real(EACH_WORD(AS_WORD)) : 0;
  *depth -= !is_a_solver;
  return status;
}
