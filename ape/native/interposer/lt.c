// The calls of cublasLtMatmul: D = activation(alpha * op(A) * op(B) + beta * C + bias).
#include "interposer.h"

// Its arguments, and the attributes of its two kinds of descriptor.
enum { DESCRIPTOR = 1, ALPHA, A, A_LAYOUT, B, B_LAYOUT, BETA, C, C_LAYOUT, D, D_LAYOUT, STREAM = 15 };
enum { COMPUTE_TYPE, SCALE_TYPE, POINTER_MODE, TRANSA, TRANSB, TRANSC, FILL_MODE, EPILOGUE, BIAS_POINTER };
enum {
  BIAS_BATCH_STRIDE = 10,
  FIRST_SCALE_POINTER = 17,
  AMAX_POINTER = 21,
  BIAS_TYPE = 26,
  IN_COUNTERS = 29,
  OUT_COUNTERS
};
enum { TYPE, ORDER, ROWS, COLUMNS, LEADING, BATCH_COUNT, BATCH_STRIDE, PLANE_OFFSET, BATCH_MODE };
enum { COLUMN_MAJOR, ROW_MAJOR, FULL = 2, NO_EPILOGUE = 1, AS_THE_RESULT = -1 };

typedef int (*Query)(i64 descriptor, int attribute, void *value, size_t bytes, size_t *written);

typedef struct {
  Query query;
  i64 descriptor;
} Descriptor;

// A release that lacks an attribute cannot have set it, so it counts as 0.
static i64 narrow(Descriptor x, int attribute) {
  int32_t value = 0;
  x.query(x.descriptor, attribute, &value, sizeof value, &(size_t){0});
  return value;
}

static i64 wide(Descriptor x, int attribute) {
  i64 value = 0;
  x.query(x.descriptor, attribute, &value, sizeof value, &(size_t){0});
  return value;
}

static Descriptor descriptor(const Call *call, int argument) {
  const Index index = argument == DESCRIPTOR ? AT_cublasLtMatmulDescGetAttribute : AT_cublasLtMatrixLayoutGetAttribute;
  return (Descriptor){(Query)(uintptr_t)real_function(index, call->release), call->words[argument]};
}

static void *pointer(const Call *call, int argument) { return (void *)(uintptr_t)call->words[argument]; }

// Read a matrix that must be rows by columns after its operation, and return whether BLAS can describe it. A row-major
// one is the transpose of a column-major one.
static bool read_matrix(Descriptor x, i64 rows, i64 columns, i64 batch, i64 *operation, i64 *leading, i64 *stride) {
  const i64 order = narrow(x, ORDER);
  const bool fits = wide(x, *operation ? COLUMNS : ROWS) == rows && wide(x, *operation ? ROWS : COLUMNS) == columns;
  if (!fits || narrow(x, BATCH_COUNT) != batch || wide(x, PLANE_OFFSET) || narrow(x, BATCH_MODE)) return false;
  *leading = wide(x, LEADING);
  *stride = batch > 1 ? wide(x, BATCH_STRIDE) : 0;
  if (order == COLUMN_MAJOR) return true;
  if (order != ROW_MAJOR || (*operation != APE_OP_N && *operation != APE_OP_T)) return false;
  *operation = !*operation;
  return true;
}

static bool read_matrices(Call *call, Descriptor how) {
  Product *product = &call->product;
  Shape *x = &product->shape;
  Finish *finish = &product->finish;
  i64 of_c = narrow(how, TRANSC), of_d = APE_OP_N;
  x->transb = narrow(how, TRANSB);
  const Descriptor c = descriptor(call, C_LAYOUT);
  const bool are_plain =
      !of_c && c.descriptor && narrow(c, TYPE) == product->type &&
      read_matrix(descriptor(call, A_LAYOUT), x->m, x->k, x->batch, &x->transa, &x->lda, &x->stride_a) &&
      read_matrix(descriptor(call, B_LAYOUT), x->k, x->n, x->batch, &x->transb, &x->ldb, &x->stride_b) &&
      read_matrix(c, x->m, x->n, x->batch, &of_c, &finish->addend_leading, &finish->addend_stride) &&
      read_matrix(descriptor(call, D_LAYOUT), x->m, x->n, x->batch, &of_d, &x->ldc, &x->stride_c);
  const bool is_alike = finish->addend_leading == x->ldc && finish->addend_stride == x->stride_c;
  const bool is_spaced = finish->addend_leading >= x->m || !finish->addend_leading;
  return are_plain && !of_c && !of_d && is_spaced && (product->addend != product->c || is_alike);
}

static bool has_extras(Descriptor how) {
  for (int attribute = FIRST_SCALE_POINTER; attribute <= AMAX_POINTER; attribute++)
    if (wide(how, attribute)) return true;
  return narrow(how, FILL_MODE) != FULL || wide(how, IN_COUNTERS) || wide(how, OUT_COUNTERS);
}

static bool is_an_array(const void *address, i64 type) {
  return address && (uintptr_t)address % (uintptr_t)bytes_of(type) == 0;
}

// ape adds its residual after the activation, and only to float32. A bias alone is an addend whose columns are all one.
static bool read_epilogue(Product *product, Descriptor how) {
  static const float one = 1;
  static const double wide_one = 1;
  const i64 epilogue = narrow(how, EPILOGUE), activation = epilogue & ~BIAS;
  const Complex beta = beta_of(product);
  if (!is_zero(beta) && !is_an_array(product->addend, product->type)) return false;
  if (epilogue == NO_EPILOGUE) return true;
  if (is_complex(product->type)) return false;
  if (activation ? (activation != RELU && activation != GELU) || !is_zero(beta) : !epilogue) return false;
  if (epilogue & BIAS) {
    const i64 type = narrow(how, BIAS_TYPE);
    product->bias = (void *)(uintptr_t)wide(how, BIAS_POINTER);
    product->finish.bias_stride = wide(how, BIAS_BATCH_STRIDE);
    if (!is_an_array(product->bias, product->type) || (type != product->type && type != AS_THE_RESULT)) return false;
  }
  if (!activation && is_zero(beta)) {
    product->finish = (Finish){0, product->finish.bias_stride, 0, 0};
    product->addend = product->bias;
    product->bias = NULL;
    product->beta = is_double(product->type) ? (const void *)&wide_one : &one;
    return true;
  }
  product->finish.epilogue = epilogue;
  return product->type == R_32F && (activation || beta.real == 1);
}

static Reason read_call(Call *call) {
  const Descriptor how = descriptor(call, DESCRIPTOR), a = descriptor(call, A_LAYOUT), b = descriptor(call, B_LAYOUT),
                   d = descriptor(call, D_LAYOUT);
  Product *product = &call->product;
  if (!call->words[0] || !how.query || !a.query || !how.descriptor || !a.descriptor || !b.descriptor || !d.descriptor)
    return ODD_ARGUMENTS;
  const i64 transa = narrow(how, TRANSA);
  *product = (Product){
      narrow(a, TYPE),
      {transa, .m = wide(d, ROWS), wide(d, COLUMNS), wide(a, transa ? ROWS : COLUMNS), .batch = narrow(d, BATCH_COUNT)},
      pointer(call, ALPHA),
      pointer(call, A),
      pointer(call, B),
      pointer(call, BETA),
      pointer(call, D),
      .addend = pointer(call, C)};
  Reason reason = by_size(call, narrow(b, TYPE), narrow(d, TYPE));
  if (!reason) reason = by_precision(call, narrow(how, COMPUTE_TYPE), 0);
  if (reason) return reason;
  if (narrow(how, POINTER_MODE)) return DEVICE_SCALARS;
  const bool is_plain = narrow(how, SCALE_TYPE) == product->type && product->beta && !has_extras(how);
  return is_plain && read_matrices(call, how) && read_epilogue(product, how) ? TAKEN : ODD_ARGUMENTS;
}

void judge_lt(Call *call) {
  call->verdict.reason = read_call(call);
  if (!call->verdict.reason) offer(call, pointer(call, STREAM));
}
