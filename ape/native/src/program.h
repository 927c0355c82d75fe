// A program, decoded. ape/cuda/runtime/encoding.py writes the words, and describes them.
#pragma once

#include "kernels.h"
#include "operands.h"
#include "vendor.h"

enum { NO_SLOT = -1, MOST_DEPTH = 128 };

// An entry of the table plus an offset, or with NO_SLOT a constant.
typedef struct {
  i64 slot, offset;
} Ref;

typedef struct {
  i64 target;
  Ref value;
} Binding;

typedef struct {
  const Binding *items;
  i64 count;
} Bindings;

typedef struct {
  i64 kernel;
  unsigned grid_x, grid_y, threads, shared_bytes, cluster_size;
  const i64 *slots, *args;
  i64 slot_count;
} Launch;

typedef struct {
  Gemm gemm;
  i64 is_swapped;  // whether cuBLAS's A is the table's `b`, and its B the table's `a`
  i64 a, b, out;   // offsets
  i64 repeats, operand_step, out_step;
  i64 pieces[2];
  Operand weight;
} GemmCall;

typedef struct {
  i64 scratch, scratch_bytes, piece_counts;  // the last is -1 if there are none
  const GemmCall *calls;
  i64 count;
} Gemms;

// Any other routine of cuBLAS's. The slots of alpha and beta stand for pointers to those scalars.
typedef struct {
  bool is_double, is_pedantic;
  i64 scratch_bytes, count;
  const Ref *arguments;
  Text name;
  Function function;  // once it is loaded
} BlasCall;

typedef struct {
  i64 offset, words;
  Ref source;  // NO_SLOT fills with zeros
} Fill;

typedef struct {
  i64 offset;
  Text message;
} CheckOverflow;

// Run an earlier block some times, with the `first` bindings, and with the `advances` after each turn.
typedef struct {
  i64 block, turns;
  bool unless_in_place;
  Bindings first, advances;
} Enter;

// An earlier block, which is needless if this word of the workspace is set.
typedef struct {
  i64 offset, patience, block;  // the longest wait is in nanoseconds
} Skippable;

typedef enum { LAUNCH, GEMMS, BLAS_CALL, FILL, CHECK_OVERFLOW, SKIPPABLE, ENTER } StepKind;

typedef struct {
  StepKind kind;
  union {
    Launch launch;
    Gemms gemms;
    BlasCall call;
    Fill fill;
    CheckOverflow check;
    Skippable skippable;
    Enter enter;
  };
} Step;

typedef struct {
  Step *steps;
  i64 count, depth;
} Block;

// What the planner says of a call that the interposer has offered. The times are estimates of the device's.
typedef struct {
  i64 reason;  // a `Reason`
  i64 nanoseconds, vendors_nanoseconds, saved_nanoseconds;
  i64 entries;  // as the kernels count those that they redo
} Verdict;

typedef struct {
  atomic_long holders;
  Verdict verdict;
  i64 *words;  // into which the rest points
  i64 workspace, kernel_count, block_count;
  Text *descriptions;
  Block *blocks;  // the last is the whole program
  bool calls_cublas, may_skip;
  Context *context;  // this and the kernels are set once it is loaded
  Kernel **kernels;
} Program;

// Check and decode the rest of a reader's words. This touches no GPU. The caller is the program's one holder.
Status decode(Reader *reader, Program **program);

// Decode a program, and load all that it needs, so that a run cannot stop halfway for want of any of it.
Status load_program(Context *context, Reader *reader, Program **program);

SHARED Status ape_load_program(const i64 *words, size_t count, Program **program);
SHARED void ape_release_program(Program *program);

// Queue a loaded program. Its context must be current.
SHARED Status ape_run(const Program *program, const Operands *operands, Stream stream);
