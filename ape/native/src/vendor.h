// cuBLAS, loaded at run time, and the library's own handles of it.
#pragma once

#include "context.h"

// The values of cudaDataType and cublasComputeType_t.
enum { R_32F = 0, R_64F = 1, C_32F = 4, C_64F = 5, R_16I = 20 };
enum { COMPUTE_32F_PEDANTIC = 69, COMPUTE_64F = 70, COMPUTE_64F_PEDANTIC = 71, COMPUTE_32I = 72 };

// The sizes of C = alpha * op(A) * op(B) + beta * C, as BLAS has them.
typedef struct {
  i64 transa, transb, m, n, k, lda, ldb, ldc, stride_a, stride_b, stride_c, batch;
} Shape;

typedef struct {
  i64 input_type, result_type, compute;
  Shape shape;
} Gemm;

typedef struct Handle Handle;

// Return a handle that no other thread is using.
Status borrow_handle(Context *context, Handle **handle);
void give_back_handle(Context *context, Handle *handle);

// Set the stream and the workspace of the next calls. With 0 bytes cuBLAS uses its own.
Status aim_handle(Handle *handle, Stream stream, Address scratch, i64 scratch_bytes);

// The scalars are of the type that `gemm` computes in.
Status queue_gemm(Handle *handle, const Gemm *gemm, const void *alpha, Address a, Address b, const void *beta,
                  Address c);

// Every argument of cuBLAS's routines is an integer or a pointer, and on x86-64 and aarch64 each then takes one word, in a
// register or on the stack. So one type serves them all. The words past a function's last are read and never used.
#define EACH_WORD(X)                                                                                                  \
  X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12), X(13), X(14), X(15), X(16), X(17), \
      X(18), X(19), X(20), X(21), X(22), X(23)
#define AS_PARAMETER(i) i64 word##i
#define AS_WORD(i) words[i]
typedef int (*Function)(EACH_WORD(AS_PARAMETER));

enum { WORD_COUNT = 24 };

Status find_routine(const char *name, Function *function);

// Call a routine with these words, of which the first is set to the handle.
Status queue_routine(Handle *handle, Function function, i64 words[WORD_COUNT], bool is_pedantic);

// While this count of the thread's is not 0, the interposer passes calls on as they are: they have been judged already.
SHARED int *ape_depth(void);
