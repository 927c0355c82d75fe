#include "product.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"

static const double LEAST_PLANNED_FLOPS = 1e8;    // a smaller call takes the device less time than it takes the host
static const i64 LEAST_CUT_WORKSPACE = 32 << 20;  // panels for less would be far slower than cuBLAS

static bool is_zero(Complex x) { return x.real == 0 && x.imaginary == 0; }

static bool is_double(i64 type) { return type == R_64F || type == C_64F; }

static double larger_part(Complex x) { return fabs(x.imaginary) > fabs(x.real) ? fabs(x.imaginary) : fabs(x.real); }

// Return as much as a plan needs to know of a scalar: 0, a power of two over an integer, or a float's side of 1.
static double bound(Complex x, i64 type) {
  if (is_zero(x)) return 0;
  const double size = larger_part(x);
  if (type != R_16I) return size < 1 ? 0.5 : size == 1 ? 1 : 2;
  double power = 1;
  while (power < size) power *= 2;
  return power;
}

// This is `Operands.of_scalars`.
static void set_scalars(Operands *operands, Complex alpha, Complex beta, i64 type) {
  const bool turns = alpha.imaginary != 0;
  const double size = !turns ? alpha.real : larger_part(alpha) != 0 ? larger_part(alpha) : NAN;
  operands->at[SLOT_ALPHA].real = alpha.real;
  operands->at[SLOT_BETA].real = beta.real;
  operands->at[SLOT_INTEGER_ALPHA].word = type == R_16I ? (i64)alpha.real : 0;
  operands->at[SLOT_INTEGER_BETA].word = type == R_16I ? (i64)beta.real : 0;
  operands->at[SLOT_ALPHA_IMAGINARY].real = alpha.imaginary;
  operands->at[SLOT_BETA_IMAGINARY].real = beta.imaginary;
  operands->at[SLOT_ALPHA_SIZE].real = size;
  operands->at[SLOT_TURN_REAL].real = turns ? alpha.real / size : 1;
  operands->at[SLOT_TURN_IMAGINARY].real = turns ? alpha.imaginary / size : 0;
}

// Return whether a call is too small to plan, and cuBLAS keeps the contract for it. In FP32 any other alpha than 1 or
// -1 could make an operand underflow, or magnify an underflow of the sum.
static bool goes_straight_to_cublas(const Product *product, Complex alpha, apeAlgo_t algo) {
  const Shape *x = &product->shape;
  const double terms = (double)x->m * (double)x->n * (double)x->k * (double)x->batch;
  const bool is_small = terms > 0 && terms * (product->type >= C_32F ? 8 : 2) < LEAST_PLANNED_FLOPS;
  const bool has_plain_alpha =
      is_double(product->type) ? !is_zero(alpha) : fabs(alpha.real) == 1 && alpha.imaginary == 0;
  if (algo != APE_ALGO_AUTO || product->type == R_16I || !is_small || !has_plain_alpha) return false;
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
  const size_t bytes = (is_double(x->type) ? 8 : 4) << (x->type >= C_32F);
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
static Status fitted(Context *context, Key key, Stream stream, Program **program, Address *workspace) {
  for (i64 wanted = 0;; key.limit = wanted / 2) {
    Status status = program_for(context, &key, program);
    if (status) return status == APE_STATUS_OUT_OF_MEMORY && wanted ? full_card(wanted) : status;
    wanted = (*program)->workspace;
    if (wanted) status = allocate_workspace(context, wanted, stream, workspace);
    if (!status) return status;
    ape_release_program(*program);
    if (status != APE_STATUS_OUT_OF_MEMORY) return status;
    if (wanted / 2 < LEAST_CUT_WORKSPACE || (key.limit && wanted > key.limit)) return full_card(wanted);
  }
}

static Status by_program(Context *context, const Product *x, Complex alpha, Complex beta, apeAlgo_t algo,
                         Stream stream) {
  const double size = bound(alpha, x->type);
  const double adds = x->type == R_16I ? bound(beta, x->type) : !is_zero(beta);
  bool is_captured = false;
  Status status = is_capturing(stream, &is_captured);
  const Key key = {x->type, x->shape, algo, is_captured, 0, size, alpha.imaginary != 0 ? size : 0, adds};
  // A program is row-major, so it computes the transpose of C, as that of op(B) times that of op(A).
  Operands operands = {{{(Address)x->b}, {(Address)x->a}, {adds != 0 ? (Address)x->c : 0}, {(Address)x->c}}};
  Address *workspace = &operands.at[SLOT_WORKSPACE].word;
  Program *program = NULL;
  if (!status) status = fitted(context, key, stream, &program, workspace);
  if (status) return status;
  set_scalars(&operands, alpha, beta, x->type);
  status = ape_run(program, &operands, stream);
  const int result = program->workspace ? driver.cuMemFreeAsync(*workspace, stream) : 0;
  ape_release_program(program);
  if (status == APE_STATUS_OVERFLOW)
    return fail(
        status,
        "An entry of the result does not fit int32, so nothing was written: set APE_ALGO_INT16 to let it wrap.");
  return status ? status : driver_status(result);
}

Status multiply(const Product *product, apeAlgo_t algo, Stream stream) {
  const Shape *x = &product->shape;
  const Complex alpha = scalar_at(product->alpha, product->type), beta = scalar_at(product->beta, product->type);
  const bool changes_nothing = (!x->k || is_zero(alpha)) && beta.real == 1 && beta.imaginary == 0;
  if (!x->m || !x->n || !x->batch || changes_nothing) return APE_STATUS_SUCCESS;
  Context *context = NULL;
  Status status = current_context(&context);
  if (status) return status;
  if (goes_straight_to_cublas(product, alpha, algo)) return by_cublas(context, product, stream);
  const int mode = relax_capture();
  status = by_program(context, product, alpha, beta, algo, stream);
  restore_capture(mode);
  return status;
}
