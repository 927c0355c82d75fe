// A call of level-3 BLAS, from its checks to its launches.
#pragma once

#include "program.h"
#include "workspace.h"

// The values of cublasLtEpilogue_t are these, and a bias with either activation.
enum { RELU = 2, BIAS = 4, GELU = 32 };

// What cuBLASLt has beyond BLAS: the matrix that beta multiplies may lie apart from the result, and an epilogue.
typedef struct {
  i64 addend_leading, addend_stride;
  i64 epilogue, bias_stride;
} Finish;

// In the order of `ROUTINES` in ape/dispatch/checks/level3.py.
typedef enum { GEMM, SYMM, HEMM, SYRK, HERK, SYRKX, HERKX, SYR2K, HER2K, TRMM, TRSM } Routine;

// A routine, and those of its flags that a `Shape` lacks. Those that it does not have are 0.
typedef struct {
  i64 routine, side, uplo, diag;
} Form;

// Beyond gemm, `transa` is the routine's one transpose, and m, n and k are the sides of C and the length of a whole sum.
// A routine without B has A in its place, and one without C has B.
typedef struct {
  i64 type;  // of A and B, as a cudaDataType
  Shape shape;
  const void *alpha, *a, *b, *beta;
  void *c;
  Finish finish;
  const void *addend, *bias;
  bool is_by_pointers;  // whether `a`, `b` and `c` are arrays on the device, with the address of each matrix
  Form form;
  bool is_3m;  // whether cuBLAS would take three real products for it, and not four
} Product;

typedef struct {
  double real, imaginary;
} Complex;

// Return the product that adds to its own result, with no epilogue.
static inline Product in_place(Product x) {
  x.finish = (Finish){x.shape.ldc, x.shape.stride_c, 0, 0};
  x.addend = x.c;
  return x;
}

static inline bool is_triangular(Form x) { return x.routine >= TRMM; }
static inline bool is_an_update(Form x) { return x.routine >= SYRK && x.routine <= HER2K; }
static inline bool is_a_hermitian_update(Form x) {
  return x.routine == HERK || x.routine == HERKX || x.routine == HER2K;
}

// Fill in the sizes and the matrices that a routine other than gemm does not name.
static inline Product completed(Product x) {
  const Form form = x.form;
  if (is_an_update(form)) x.shape.m = x.shape.n;
  if (!is_an_update(form) && form.routine) x.shape.k = form.side ? x.shape.n : x.shape.m;
  if (form.routine == SYRK || form.routine == HERK) x.b = x.a, x.shape.ldb = x.shape.lda;
  if (form.routine == TRSM) x.c = (void *)(uintptr_t)x.b, x.shape.ldc = x.shape.ldb;
  return in_place(x);
}

static inline bool is_zero(Complex x) { return x.real == 0 && x.imaginary == 0; }
static inline bool is_double(i64 type) { return type == R_64F || type == C_64F; }
static inline bool is_complex(i64 type) { return type == C_32F || type == C_64F; }
static inline i64 bytes_of(i64 type) { return type == R_16I ? 2 : type == R_32F ? 4 : type == C_64F ? 16 : 8; }

static inline double flops_of(const Shape *x, i64 type) {
  return (is_complex(type) ? 8 : 2) * (double)x->m * (double)x->n * (double)x->k * (double)x->batch;
}

// A smaller call takes the device less time than it takes the host, unless cuBLAS pads many matrices to whole tiles.
static inline bool is_worth_planning(const Product *x, double flops) {
  const bool is_padded = x->type == R_32F && x->shape.m > 1 && x->shape.n > 1;
  return flops >= 1e8 || (is_padded && !x->is_by_pointers && x->shape.batch >= 8192);
}

SHARED Complex ape_scalar_at(const void *scalar, i64 type);

static inline i64 real_type_of(i64 type) { return is_double(type) ? R_64F : R_32F; }

static inline Complex alpha_of(const Product *x) {
  return ape_scalar_at(x->alpha, x->form.routine == HERK ? real_type_of(x->type) : x->type);
}

static inline Complex beta_of(const Product *x) {
  if (is_triangular(x->form)) return (Complex){0, 0};
  return ape_scalar_at(x->beta, is_a_hermitian_update(x->form) ? real_type_of(x->type) : x->type);
}

// Check the arguments in the reference BLAS's order, and then what it takes for granted.
Status check_product(const Product *product, apeAlgo_t algo);

// Queue a product's program, and give its workspace back. The kernels add what they redo to `counter`, unless that is 0.
Status run_product(const Program *program, const Product *product, Workspace *workspace, Address counter);

// Queue a product of ape.h's that has passed the checks.
Status multiply(const Product *product, apeAlgo_t algo, Stream stream);
