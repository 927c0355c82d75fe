// The calls of cuBLAS's own interface and of cuSOLVER's, read by their signatures.
#include "interposer.h"

typedef int (*Query)(i64 handle, void *answer);

// A call's arguments by their letters.
typedef struct {
  const Entry *entry;
  const i64 *words;
} Arguments;

static i64 word_or(Arguments x, char letter, i64 absent) {
  const char *at = strchr(x.entry->signature, letter);
  return at ? x.words[1 + (at - x.entry->signature)] : absent;
}

// The upper half of a word that holds an int may be anything.
static i64 code(Arguments x, char letter, i64 absent) { return (int32_t)word_or(x, letter, absent); }

static i64 size(Arguments x, char letter, i64 absent) {
  return x.entry->integer_bits == 32 ? code(x, letter, absent) : word_or(x, letter, absent);
}

static void *pointer(Arguments x, char letter) { return (void *)(uintptr_t)word_or(x, letter, 0); }

static bool query(const Call *call, Index index, void *answer) {
  const Query function = (Query)(uintptr_t)real_function(index, call->release);
  return function && !function(call->words[0], answer);
}

static void read_sizes(Arguments x, Shape *shape) {
  shape->n = size(x, 'n', 0);
  shape->m = size(x, 'm', shape->n);
  shape->k = size(x, 'k', 0);
  shape->batch = size(x, 'z', 1);
  if (strchr(x.entry->signature, 'k')) return;
  const bool is_right = code(x, 's', shape->n < shape->m);
  shape->k = is_right ? shape->n : shape->m;
}

static double flops_of_groups(Arguments x, i64 type) {
  double total = 0;
  for (i64 group = 0; group < size(x, 'g', 0); group++) {
    double flops = is_complex(type) ? 8 : 2;
    for (const char *letter = "mnkz"; *letter; letter++) {
      const void *sizes = pointer(x, *letter);
      flops *= !sizes                        ? 0
               : x.entry->integer_bits == 32 ? ((const int32_t *)sizes)[group]
                                             : (double)((const i64 *)sizes)[group];
    }
    total += flops;
  }
  return total;
}

static Routine routine_of(const Entry *entry) {
  static const char *const names[] = {"gemm",  "symm",  "hemm",  "syrk", "herk", "syrkx",
                                      "herkx", "syr2k", "her2k", "trmm", "trsm"};
  Routine routine = TRSM;
  while (routine && strcmp(names[routine], entry->operation)) routine--;
  return routine;
}

static void read_matrices(Arguments x, Product *product) {
  Shape *shape = &product->shape;
  shape->transa = code(x, 'T', 0);
  shape->transb = code(x, 'U', 0);
  shape->lda = size(x, 'p', 0);
  shape->ldb = size(x, 'q', 0);
  shape->ldc = size(x, 'r', 0);
  shape->stride_a = word_or(x, 'P', 0);
  shape->stride_b = word_or(x, 'Q', 0);
  shape->stride_c = word_or(x, 'R', 0);
  product->alpha = pointer(x, 'x');
  product->beta = pointer(x, 'y');
  product->a = pointer(x, 'a');
  product->b = pointer(x, 'b');
  product->c = pointer(x, 'c');
  product->is_3m = !strcmp(x.entry->operation, "gemm3m");
  product->form = (Form){routine_of(x.entry), code(x, 's', 0), code(x, 'u', 0), code(x, 'd', 0)};
  *product = completed(*product);
}

static Reason by_handle(const Call *call, Arguments x, Stream *stream) {
  int pointer_mode = 0, math_mode = 0;
  if (!query(call, AT_cublasGetMathMode, &math_mode)) return ODD_ARGUMENTS;
  const Reason reason = by_precision(call, code(x, 't', call->product.type), math_mode);
  if (reason) return reason;
  if (!query(call, AT_cublasGetPointerMode_v2, &pointer_mode) || !query(call, AT_cublasGetStream_v2, stream))
    return ODD_ARGUMENTS;
  return pointer_mode ? DEVICE_SCALARS : TAKEN;
}

void judge_blas(Call *call) {
  const Arguments x = {&ENTRY[call->index], call->words};
  const i64 type = call->product.type = code(x, 'A', x.entry->type);
  read_sizes(x, &call->product.shape);
  call->product.is_by_pointers = x.entry->kind == BY_POINTERS;
  Reason reason = by_size(call, code(x, 'B', type), code(x, 'C', type));
  if (!reason && x.entry->type != ANY_TYPE && x.entry->type != type) reason = ODD_ARGUMENTS;
  if (x.entry->kind == COUNTED || x.entry->kind == GROUPED) {
    if (x.entry->kind == GROUPED) call->flops = flops_of_groups(x, type);
    if (reason != NARROW_TYPE) reason = NO_ROUTE;
  }
  Stream stream = NULL;
  call->verdict.reason = reason ? reason : by_handle(call, x, &stream);
  if (call->verdict.reason) return;
  read_matrices(x, &call->product);
  offer(call, stream);
}
