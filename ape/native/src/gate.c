// The gate: kernels for some of PyTorch's operators, which keep the calls that ape leaves out of Python.
//
// PyTorch calls a kernel through its stable C ABI. The kernel calls onward through one of two C++ functions:
//   left     the operator's own kernel: for a float product, and for a convolution whose key Python has had kept
//   else     the same operator at a spare dispatch key, where ape's Python kernel is
// Neither catches exceptions, so an error keeps its type and text. Cleanups free the arguments as it passes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gate_keys.h"
#include "gate_torch.h"
#include "vendor.h"

enum { CPU, CUDA, BACKENDS };
enum { FORWARD, BACKWARD, MM, MM_OUT, BMM, BMM_OUT, OPERATORS };
enum { STRIDE, PADDING, DILATION, EXTRA, BIAS_SIZES, LISTS };
enum { SHORT_LIST = 8 };

typedef void Kernel(Value *stack, uint64_t arguments, uint64_t results);

// Where the calls of one operator on one backend go.
typedef struct {
  void (*own)(void), (*redispatch)(void);
  uint64_t spare_key;
  i64 flag_backend, flag_operation;  // of the flag for TF32 in convolutions
} Route;

// What a verdict depends on besides the arguments.
typedef struct {
  i64 era, precision, is_cudnn_enabled, is_mkldnn_enabled;
} Settings;

typedef struct Convolution {
  const Route *route;
  Tensor *tensors[3];  // owned, in the operator's order
  List lists[LISTS];
  i64 short_items[LISTS][SHORT_LIST], *long_items[LISTS];
  bool transposed;
  i64 groups;
  Settings settings;
  GateKey key;
  int *depth;                 // if it has been raised
  struct Convolution *outer;  // the value of `asking` before this call
} Convolution;

static Torch torch;
static Route routes[BACKENDS][OPERATORS];
static _Atomic i64 era;
static _Atomic uint64_t routed_types;      // a bit for each scalar type whose products go to Python
static _Thread_local Convolution *asking;  // the call that Python is judging

// The compiler's cleanups call these two. They must be those of the unwinder that throws, so the library links none.
__attribute__((visibility("hidden"), used)) _Unwind_Reason_Code
__gcc_personality_v0(int version, _Unwind_Action actions, uint64_t kind, struct _Unwind_Exception *exception,
                     struct _Unwind_Context *frame) {
  return torch.personality(version, actions, kind, exception, frame);
}

__attribute__((visibility("hidden"), used)) void resume(struct _Unwind_Exception *exception) __asm__("_Unwind_Resume");
void resume(struct _Unwind_Exception *exception) { torch.resume(exception); }

static void *pointer(Value value) { return (void *)(uintptr_t)value; }

static bool truth(Value value) { return value & 1; }

static Value take_optional(Value optional) {
  if (!optional) return 0;
  const Value value = *(Value *)pointer(optional);
  torch.delete_optional(pointer(optional));
  return value;
}

static void delete_tensors(Tensor *(*tensors)[3]) {
  for (int i = 0; i < 3; i++) {
    if ((*tensors)[i]) torch.delete_tensor((*tensors)[i]);
  }
}

static Value give_back(Tensor **argument) {
  const Value value = (uintptr_t)*argument;
  *argument = NULL;
  return value;
}

// Return a result in an argument's handle, since a new handle could fail to be allocated.
static Value give_in(Tensor **argument, Tensor result) {
  torch.assign(torch.undefined, *argument);
  **argument = result;
  return give_back(argument);
}

static void take_list(Convolution *call, int which, Value list) {
  size_t count = 0;
  if (list) torch.list_size(pointer(list), &count);
  i64 *items = call->long_items[which] = count > SHORT_LIST ? malloc(count * sizeof *items) : NULL;
  if (!items) {
    items = call->short_items[which];
    if (count > SHORT_LIST) count = SHORT_LIST;  // which PyTorch refuses too
  }
  for (size_t i = 0; i < count; i++) torch.list_item(pointer(list), i, &items[i]);
  if (list) torch.delete_list(pointer(list));
  call->lists[which] = (List){items, count};
}

static Mask take_mask(Value list) {
  Mask mask = {{false}};
  size_t count = 0;
  torch.list_size(pointer(list), &count);
  for (size_t i = 0; i < count && i < LENGTH(mask.items); i++) {
    i64 item = 0;
    torch.list_item(pointer(list), i, &item);
    mask.items[i] = truth((Value)item);
  }
  torch.delete_list(pointer(list));
  if (count != LENGTH(mask.items)) {  // in the words of PyTorch's own wrapper, which the gate goes around
    char message[96];
    snprintf(message, sizeof message, "Tried to convert a List with %zu elements to a fixed-size array of size 3",
             count);
    torch.throw_error(__func__, "gate.c", __LINE__, message);
  }
  return mask;
}

// Both operators begin with three tensors, and have these six options in a row.
static void begin(Convolution *call, const Route *route, const Value *tensors, const Value *options, Value bias_sizes) {
  call->route = route;
  for (int i = 0; i < 3; i++) call->tensors[i] = pointer(tensors[i]);
  take_list(call, STRIDE, options[0]);
  take_list(call, PADDING, options[1]);
  take_list(call, DILATION, options[2]);
  call->transposed = truth(options[3]);
  take_list(call, EXTRA, options[4]);
  call->groups = (i64)options[5];
  take_list(call, BIAS_SIZES, bias_sizes);
  call->depth = NULL;
  call->outer = asking;
}

static void end(Convolution *call) {
  if (call->depth) --*call->depth;
  asking = call->outer;
  for (int i = 0; i < LISTS; i++) free(call->long_items[i]);
  delete_tensors(&call->tensors);
}

static Settings settings_now(const Route *route) {
  const int precision = torch.precision(torch.context, (int)route->flag_backend, (int)route->flag_operation);
  return (Settings){era, precision, torch.is_cudnn_enabled(torch.context), torch.is_mkldnn_enabled(torch.context)};
}

static void add(GateKey *key, const void *words, size_t count) {
  if (count && (size_t)key->count + count <= KEY_WORDS) memcpy(key->words + key->count, words, count * sizeof(i64));
  key->count += (i64)count;
}

static void add_word(GateKey *key, i64 word) { add(key, &word, 1); }

static void add_tensor(GateKey *key, Tensor *x) {
  int32_t dtype, device;
  i64 axes;
  const i64 *sizes, *strides;
  if (!x || x->impl == torch.undefined->impl) {
    add_word(key, -1);
  } else if (torch.get_dtype(x, &dtype) || torch.get_device(x, &device) || torch.get_dim(x, &axes) ||
             torch.get_sizes(x, &sizes) || torch.get_strides(x, &strides)) {
    key->count += KEY_WORDS;
  } else {
    add_word(key, axes << 32 | dtype << 16 | (uint16_t)device);
    add(key, sizes, (size_t)axes);
    add(key, strides, (size_t)axes);
  }
}

// `flags` holds the operator's own arguments that a verdict or a count depends on.
static void make_key(Convolution *call, int flags) {
  GateKey *key = &call->key;
  key->count = 0;
  call->settings = settings_now(call->route);
  add(key, &call->settings, sizeof call->settings / sizeof(i64));
  add_word(key, (intptr_t)call->route);
  add_word(key, flags << 1 | call->transposed);
  add_word(key, call->groups);
  for (int i = 0; i < 3; i++) add_tensor(key, call->tensors[i]);
  for (int i = STRIDE; i <= EXTRA; i++) {
    add_word(key, (i64)call->lists[i].count);
    add(key, call->lists[i].items, call->lists[i].count);
  }
}

static bool can_reach_python(const Convolution *call) {
  for (const List *list = call->lists; list < call->lists + LISTS; list++) {
    for (size_t i = 0; i < list->count; i++) {
      if (list->items[i] < LEAST_SYMINT) return false;
    }
  }
  return call->groups >= LEAST_SYMINT;
}

// Return whether the call is left, and prepare the thread for where it goes.
static bool leaves(Convolution *call, int flags) {
  make_key(call, flags);
  if (!count_if_kept(&call->key) && can_reach_python(call)) {
    asking = call;
    return false;
  }
  call->depth = ape_depth();  // so that the products inside it are not judged again
  ++*call->depth;
  return true;
}

static void forward(const Route *route, Value *stack) {
  __attribute__((cleanup(end))) Convolution call;
  stack[2] = take_optional(stack[2]);
  begin(&call, route, stack, stack + 3, 0);
  Tensor **tensors = call.tensors;
  const List *lists = call.lists;
  OptionalTensor bias = {tensors[2] ? *tensors[2] : *torch.undefined, tensors[2] != NULL};
  const bool benchmark = truth(stack[9]), deterministic = truth(stack[10]), cudnn = truth(stack[11]);
  const bool tf32 = truth(stack[12]);
  Results results;
  if (leaves(&call, tf32)) {
    results =
        ((Forward *)route->own)(tensors[0], tensors[1], &bias, lists[STRIDE], lists[PADDING], lists[DILATION],
                                call.transposed, lists[EXTRA], call.groups, benchmark, deterministic, cudnn, tf32);
  } else {
    results = ((ForwardAt *)route->redispatch)(route->spare_key, tensors[0], tensors[1], &bias, lists[STRIDE],
                                               lists[PADDING], lists[DILATION], call.transposed, lists[EXTRA],
                                               &call.groups, benchmark, deterministic, cudnn, tf32);
  }
  stack[0] = give_in(&tensors[0], results.tensors[0]);
}

static void backward(const Route *route, Value *stack) {
  __attribute__((cleanup(end))) Convolution call;
  begin(&call, route, stack, stack + 4, take_optional(stack[3]));
  Tensor **tensors = call.tensors;
  const List *lists = call.lists;
  const OptionalList bias_sizes = {lists[BIAS_SIZES], stack[3] != 0};
  const Mask wanted = take_mask(stack[10]);
  Results results;
  if (leaves(&call, wanted.items[0] << 1 | wanted.items[1])) {
    results = ((Backward *)route->own)(tensors[0], tensors[1], tensors[2], bias_sizes, lists[STRIDE], lists[PADDING],
                                       lists[DILATION], call.transposed, lists[EXTRA], call.groups, wanted);
  } else {
    results = ((BackwardAt *)route->redispatch)(route->spare_key, tensors[0], tensors[1], tensors[2], bias_sizes,
                                                lists[STRIDE], lists[PADDING], lists[DILATION], call.transposed,
                                                lists[EXTRA], &call.groups, wanted);
  }
  for (int i = 0; i < 3; i++) stack[i] = give_in(&tensors[i], results.tensors[2 - i]);
}

static bool is_routed(Tensor *x) {
  int32_t dtype;
  return !torch.get_dtype(x, &dtype) && routed_types >> (dtype & 63) & 1;
}

static void multiply(const Route *route, Value *stack) {
  Tensor *a = pointer(stack[0]), *b = pointer(stack[1]);
  __attribute__((cleanup(delete_tensors))) Tensor *owned[3] = {a, b};
  const Results results =
      is_routed(a) ? ((MultiplyAt *)route->redispatch)(route->spare_key, a, b) : ((Multiply *)route->own)(a, b);
  stack[0] = give_in(&owned[0], results.tensors[0]);
}

static void multiply_into(const Route *route, Value *stack) {
  Tensor *a = pointer(stack[0]), *b = pointer(stack[1]), *out = pointer(stack[2]);
  __attribute__((cleanup(delete_tensors))) Tensor *owned[3] = {a, b, out};
  if (is_routed(a)) {
    ((MultiplyIntoAt *)route->redispatch)(route->spare_key, a, b, out);
  } else {
    ((MultiplyInto *)route->own)(a, b, out);
  }
  stack[0] = give_back(&owned[2]);
}

// The stable ABI gives a kernel no data of its own, so each route needs a function.
#define KERNELS(name, run, operator)                                            \
  static void name##_cpu(Value *stack, uint64_t arguments, uint64_t results) {  \
    (void)arguments, (void)results;                                             \
    run(&routes[CPU][operator], stack);                                         \
  }                                                                             \
  static void name##_cuda(Value *stack, uint64_t arguments, uint64_t results) { \
    (void)arguments, (void)results;                                             \
    run(&routes[CUDA][operator], stack);                                        \
  }

KERNELS(forward, forward, FORWARD)
KERNELS(backward, backward, BACKWARD)
KERNELS(mm, multiply, MM)
KERNELS(mm_out, multiply_into, MM_OUT)
KERNELS(bmm, multiply, BMM)
KERNELS(bmm_out, multiply_into, BMM_OUT)

SHARED void ape_gate_set_up(const Torch *table) { torch = *table; }

// Set a route, and return its kernel.
SHARED Kernel *ape_gate_route(int backend, int operator, const Route *route) {
  static Kernel *const kernels[BACKENDS][OPERATORS] = {
      {forward_cpu, backward_cpu, mm_cpu, mm_out_cpu, bmm_cpu, bmm_out_cpu},
      {forward_cuda, backward_cuda, mm_cuda, mm_out_cuda, bmm_cuda, bmm_out_cuda},
  };
  routes[backend][operator] = *route;
  return kernels[backend][operator];
}

SHARED void ape_gate_route_types(uint64_t types) { routed_types = types; }

SHARED void ape_gate_forget(void) { era++; }

// Keep the key of the call that this thread's Python kernel is leaving, unless another thread has changed a setting
// since the key was made. Sets `dropped` as `keep_key` does.
SHARED void ape_gate_keep(i64 ticket, Count *dropped) {
  *dropped = (Count){ticket, 0};
  if (!asking) return;
  const Settings now = settings_now(asking->route);
  if (!memcmp(&now, &asking->settings, sizeof now)) *dropped = keep_key(&asking->key, ticket);
}
