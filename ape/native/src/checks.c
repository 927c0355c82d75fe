#include <inttypes.h>

#include "product.h"

typedef struct {
  const char *name, *leading_name, *stride_name;
  const void *address;
  i64 rows, columns, leading, stride;
  i64 element_bytes;
  bool is_used;
} Matrix;

Complex ape_scalar_at(const void *scalar, i64 type) {
  const float *floats = scalar;
  const double *doubles = scalar;
  switch (type) {
  case R_32F:
    return (Complex){floats[0], 0};
  case C_32F:
    return (Complex){floats[0], floats[1]};
  case R_64F:
    return (Complex){doubles[0], 0};
  case C_64F:
    return (Complex){doubles[0], doubles[1]};
  default:
    return (Complex){*(const int32_t *)scalar, 0};
  }
}

static Status check_operation(const char *name, i64 value) {
  if (value >= APE_OP_N && value <= APE_OP_C) return APE_STATUS_SUCCESS;
  return fail(APE_STATUS_INVALID_VALUE, "`%s` must be APE_OP_N, APE_OP_T or APE_OP_C, not %" PRId64 ".", name, value);
}

static Status at_least(const char *name, i64 value, i64 least) {
  if (value >= least) return APE_STATUS_SUCCESS;
  return fail(APE_STATUS_INVALID_VALUE, "`%s` is %" PRId64 ", and must be at least %" PRId64 ".", name, value, least);
}

static Status not_null(const char *name, const void *pointer) {
  return pointer ? APE_STATUS_SUCCESS : fail(APE_STATUS_INVALID_VALUE, "`%s` is a null pointer.", name);
}

static Status check_algo(apeAlgo_t algo, i64 type) {
  if (algo == APE_ALGO_AUTO || algo == APE_ALGO_AUTO_STRICT) return APE_STATUS_SUCCESS;
  if (type == R_16I     ? algo == APE_ALGO_INT16
      : is_double(type) ? algo == APE_ALGO_CUBLAS || algo == APE_ALGO_FP64R
                        : algo >= APE_ALGO_CUBLAS && algo <= APE_ALGO_FP32T)
    return APE_STATUS_SUCCESS;
  const char *others = type == R_16I     ? "INT16"
                       : is_double(type) ? "CUBLAS or APE_ALGO_FP64R"
                                         : "CUBLAS, APE_ALGO_FP32F, APE_ALGO_FP32B or APE_ALGO_FP32T";
  return fail(APE_STATUS_INVALID_VALUE,
              "The `algo` is not for this type, which takes APE_ALGO_AUTO, APE_ALGO_AUTO_STRICT, APE_ALGO_%s.", others);
}

// A misaligned or wild address would fault in a kernel, and that ends the whole context.
static Status check_memory(const Matrix *x, i64 batch) {
  if (!x->is_used) return APE_STATUS_SUCCESS;
  const double stride = x->stride < 0 ? -(double)x->stride : (double)x->stride;
  const double elements =
      (double)x->rows + (double)x->leading * (double)(x->columns - 1) + stride * (double)(batch - 1);
  if (elements * (double)x->element_bytes > 0x1p56)
    return fail(APE_STATUS_INVALID_VALUE,
                "`%s` would span %.3g elements, more than any memory holds. Check the sizes, `%s` and `%s`.", x->name,
                elements, x->leading_name, x->stride_name);
  if ((uintptr_t)x->address % (uintptr_t)x->element_bytes)
    return fail(APE_STATUS_INVALID_VALUE, "`%s` is not aligned to its elements of %" PRId64 " bytes.", x->name,
                x->element_bytes);
  return not_null(x->name, x->address);
}

static Status check_operands(const Product *product, Matrix matrices[3]) {
  const Shape *x = &product->shape;
  const Complex alpha = alpha_of(product), beta = beta_of(product);
  const bool has_result = x->m && x->n && x->batch;
  const bool reads = has_result && x->k && !is_zero(alpha);
  matrices[0].is_used = matrices[1].is_used = reads;
  matrices[2].is_used = reads || (has_result && (beta.real != 1 || beta.imaginary != 0));
  Status status = APE_STATUS_SUCCESS;
  for (int i = 0; !status && i < 3; i++) status = check_memory(&matrices[i], x->batch);
  const bool may_be_b = is_triangular(product->form) && x->ldb == x->ldc;
  if (!status && reads && (product->c == product->a || (product->c == product->b && !may_be_b)))
    return fail(APE_STATUS_INVALID_VALUE, "`%s` is also `%s`. Write the result to other memory.", matrices[2].name,
                product->c == product->a ? "A" : "B");
  return status;
}

static Status check_flag(const char *name, i64 value, const char *choices) {
  if (value == 0 || value == 1) return APE_STATUS_SUCCESS;
  return fail(APE_STATUS_INVALID_VALUE, "`%s` must be %s, not %" PRId64 ".", name, choices, value);
}

// A complex update has only one of the two transposes.
static Status check_flags(const Product *product) {
  const Form form = product->form;
  const i64 trans = product->shape.transa, barred = is_a_hermitian_update(form) ? APE_OP_T : APE_OP_C;
  Status status = check_flag("side", form.side, "APE_SIDE_LEFT or APE_SIDE_RIGHT");
  if (!status) status = check_flag("uplo", form.uplo, "APE_FILL_MODE_LOWER or APE_FILL_MODE_UPPER");
  if (!status) status = check_operation(form.routine ? "trans" : "transa", trans);
  if (!status && is_an_update(form) && is_complex(product->type) && trans == barred)
    return fail(APE_STATUS_INVALID_VALUE, "`trans` must be APE_OP_N or APE_OP_%c for this routine, not %" PRId64 ".",
                barred == APE_OP_T ? 'C' : 'T', trans);
  if (!status) status = check_operation("transb", product->shape.transb);
  return status ? status : check_flag("diag", form.diag, "APE_DIAG_NON_UNIT or APE_DIAG_UNIT");
}

Status check_product(const Product *product, apeAlgo_t algo) {
  const Shape *x = &product->shape;
  const Form form = product->form;
  const i64 bytes = bytes_of(product->type);
  Matrix matrices[] = {{"A", "lda", "strideA", product->a, x->transa ? x->k : x->m, x->transa ? x->m : x->k, x->lda,
                        x->stride_a, bytes, false},
                       {"B", "ldb", "strideB", product->b, x->transb ? x->n : x->k, x->transb ? x->k : x->n, x->ldb,
                        x->stride_b, bytes, false},
                       {form.routine == TRSM ? "B" : "C", "ldc", "strideC", product->c, x->m, x->n, x->ldc, x->stride_c,
                        product->type == R_16I ? 4 : bytes, false}};
  if (form.routine) {
    const Matrix *like_b = &matrices[is_an_update(form) ? 0 : 2];
    if (!is_an_update(form)) matrices[0].rows = matrices[0].columns = x->k;
    matrices[1].rows = like_b->rows;
    matrices[1].columns = like_b->columns;
  }
  Status status = check_flags(product);
  if (!status && !is_an_update(form)) status = at_least("m", x->m, 0);
  if (!status) status = at_least("n", x->n, 0);
  if (!status) status = at_least("k", x->k, 0);
  for (const Matrix *own = matrices; !status && own < matrices + 3; own++)
    status = at_least(own->leading_name, own->leading, own->rows > 1 ? own->rows : 1);
  if (!status) status = at_least("batchCount", x->batch, 0);
  if (!status) status = not_null("alpha", product->alpha);
  if (!status && !is_triangular(form)) status = not_null("beta", product->beta);
  if (!status) status = check_algo(algo, product->type);
  return status ? status : check_operands(product, matrices);
}
