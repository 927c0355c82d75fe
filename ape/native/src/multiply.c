// Running a product of ape.h's: by cuBLAS if it is small, and otherwise by its program.
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"

static const i64 LEAST_CUT_WORKSPACE = 32 << 20;  // panels for less would be far slower than cuBLAS

// Return whether a call is too small to plan, and cuBLAS keeps the contract for it. In FP32 any other alpha than 1 or
// -1 could make an operand underflow, or magnify an underflow of the sum.
static bool goes_straight_to_cublas(const Product *product, Complex alpha, apeAlgo_t algo) {
  const Shape *x = &product->shape;
  const bool is_small = x->k && !is_worth_planning(product, flops_of(x, product->type));
  const bool has_plain_alpha =
      is_double(product->type) ? !is_zero(alpha) : fabs(alpha.real) == 1 && alpha.imaginary == 0;
  if (product->form.routine || algo != APE_ALGO_AUTO || product->type == R_16I || !is_small || !has_plain_alpha)
    return false;
  if (x->lda > INT_MAX || x->ldb > INT_MAX || x->ldc > INT_MAX) return false;
  return x->batch == 1 || (x->stride_a >= 0 && x->stride_b >= 0 && x->stride_c >= x->ldc * (x->n - 1) + x->m);
}

// No environment variable makes a pedantic product round or emulate, but in FP64 that mode is slower.
static i64 compute_type(i64 type) {
  if (!is_double(type)) return COMPUTE_32F_PEDANTIC;
  const char *emulates = getenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
  return emulates && strcmp(emulates, "0") ? COMPUTE_64F_PEDANTIC : COMPUTE_64F;
}

static Status by_cublas(Context *context, const Product *x, Stream stream) {
  const Gemm gemm = {x->type, x->type, compute_type(x->type), x->shape};
  // cuBLAS may load a complex scalar as one vector, and the caller's need only be aligned to its parts.
  const size_t bytes = (is_double(x->type) ? 8 : 4) << is_complex(x->type);
  _Alignas(16) char alpha[16], beta[16];
  memcpy(alpha, x->alpha, bytes);
  memcpy(beta, x->beta, bytes);
  Handle *handle = NULL;
  Status status = borrow_handle(context, &handle);
  if (!status) status = aim_handle(handle, stream, 0, 0);
  if (!status) status = queue_gemm(handle, &gemm, alpha, (Address)x->a, (Address)x->b, beta, (Address)x->c);
  give_back_handle(context, handle);
  return status;
}

static Status full_card(i64 bytes) {
  return fail(APE_STATUS_OUT_OF_MEMORY,
              "The GPU is out of memory: this call needs a workspace of %" PRId64 " bytes. Free some.", bytes);
}

// Return a program and its workspace. While that does not fit the card, ask for one that needs half as much.
static Status fitted(Key key, Program **program, Workspace *workspace) {
  for (i64 wanted = 0;; key.limit = wanted / 2) {
    *program = cached_program(workspace->context, &key);
    Status status = *program ? APE_STATUS_SUCCESS : plan_program(workspace->context, &key, program);
    if (status) return status == APE_STATUS_OUT_OF_MEMORY && wanted ? full_card(wanted) : status;
    wanted = (*program)->workspace;
    status = take_workspace(workspace, wanted);
    if (!status) return status;
    ape_release_program(*program);
    if (status != APE_STATUS_OUT_OF_MEMORY) return status;
    if (wanted / 2 < LEAST_CUT_WORKSPACE || (key.limit && wanted > key.limit)) return full_card(wanted);
  }
}

static Status by_program(Context *context, const Product *product, apeAlgo_t algo, Stream stream) {
  Workspace workspace = {.context = context, .stream = stream};
  Program *program = NULL;
  Status status = is_capturing(stream, &workspace.is_captured);
  if (!status) status = fitted(key_of(product, algo, workspace.is_captured), &program, &workspace);
  if (status) return status;
  status = run_product(program, product, &workspace, 0);
  ape_release_program(program);
  if (status != APE_STATUS_OVERFLOW) return status;
  return fail(status,
              "An entry of the result does not fit int32, so nothing was written: set APE_ALGO_INT16 to let it wrap.");
}

Status multiply(const Product *product, apeAlgo_t algo, Stream stream) {
  const Shape *x = &product->shape;
  const Complex alpha = alpha_of(product), beta = beta_of(product);
  const bool changes_nothing = (!x->k || is_zero(alpha)) && beta.real == 1 && beta.imaginary == 0;
  if (!x->m || !x->n || !x->batch || changes_nothing) return APE_STATUS_SUCCESS;
  Context *context = NULL;
  Status status = current_context(&context);
  if (status) return status;
  if (goes_straight_to_cublas(product, alpha, algo)) return by_cublas(context, product, stream);
  const int mode = relax_capture();
  status = by_program(context, product, algo, stream);
  restore_capture(mode);
  return status;
}
