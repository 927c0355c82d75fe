// PyTorch's types and functions as C sees them, under the Itanium C++ ABI and libstdc++.
//
// Python finds each function by its mangled name, which spells out these arguments.
#pragma once

#include <unwind.h>

#include "status.h"

// A value of the stable ABI. A kernel owns its arguments. A tensor is a `Tensor *`, and an optional is a `Value *`.
typedef uint64_t Value;

typedef struct {
  void *impl;
} Tensor;

typedef struct {
  Tensor tensor;
  bool is_there;
} OptionalTensor;

// An ArrayRef of integers, or of SymInts: those hold a plain integer as it is, down to LEAST_SYMINT.
typedef struct {
  const i64 *items;
  size_t count;
} List;
#define LEAST_SYMINT (-((i64)1 << 62))

typedef struct {
  List list;
  bool is_there;
} OptionalList;

typedef struct {
  bool items[3];
} Mask;

// C++ returns tensors through a hidden pointer, and C does so for a struct as large as this. A function sets only the
// first, unless it returns a tuple, whose members lie in reverse order.
typedef struct {
  Tensor tensors[3];
} Results;

// An operator's own kernel, and its `redispatch`. That takes a set of dispatch keys first, and a SymInt by its address.
typedef Results Forward(Tensor *x, Tensor *weight, OptionalTensor *bias, List stride, List padding, List dilation,
                        bool transposed, List extra, i64 groups, bool, bool, bool, bool);
typedef Results ForwardAt(uint64_t keys, Tensor *x, Tensor *weight, OptionalTensor *bias, List stride, List padding,
                          List dilation, bool transposed, List extra, i64 *groups, bool, bool, bool, bool);
typedef Results Backward(Tensor *y, Tensor *x, Tensor *weight, OptionalList bias_sizes, List stride, List padding,
                         List dilation, bool transposed, List extra, i64 groups, Mask wanted);
typedef Results BackwardAt(uint64_t keys, Tensor *y, Tensor *x, Tensor *weight, OptionalList bias_sizes, List stride,
                           List padding, List dilation, bool transposed, List extra, i64 *groups, Mask wanted);
typedef Results Multiply(Tensor *a, Tensor *b);
typedef Results MultiplyAt(uint64_t keys, Tensor *a, Tensor *b);
typedef Tensor *MultiplyInto(Tensor *a, Tensor *b, Tensor *out);
typedef Tensor *MultiplyIntoAt(uint64_t keys, Tensor *a, Tensor *b, Tensor *out);

// In the order of `GateNames.table`. Those that return an int32_t are the stable ABI's, and 0 is their success.
typedef struct {
  int32_t (*get_dtype)(Tensor *, int32_t *);
  int32_t (*get_device)(Tensor *, int32_t *);
  int32_t (*get_dim)(Tensor *, i64 *);
  int32_t (*get_sizes)(Tensor *, const i64 **);
  int32_t (*get_strides)(Tensor *, const i64 **);
  int32_t (*assign)(Tensor *source, Tensor *target);
  int32_t (*delete_tensor)(Tensor *);
  int32_t (*list_size)(void *, size_t *);
  int32_t (*list_item)(void *, size_t, i64 *);
  int32_t (*delete_list)(void *);
  void (*delete_optional)(Value *);
  void (*throw_error)(const char *function, const char *file, uint32_t line, const char *message);
  int (*precision)(void *context, int backend, int operation);
  bool (*is_cudnn_enabled)(void *context);
  bool (*is_mkldnn_enabled)(void *context);
  _Unwind_Reason_Code (*personality)(int, _Unwind_Action, uint64_t, struct _Unwind_Exception *,
                                     struct _Unwind_Context *);
  void (*resume)(struct _Unwind_Exception *);
  void *context;
  Tensor *undefined;
} Torch;
