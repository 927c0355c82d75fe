// The one executor of programs, for Python and for C.
#include "program.h"
#include "skipping.h"

typedef struct {
  const Program *program;
  Stream stream;
  Handle *handle;  // if the program calls cuBLAS
  bool was_idle;   // its stream, if the program may skip
} Run;

static Status run_block(const Run *run, const Block *block, const Operands *operands);

// Addresses wrap, as the device's do.
static i64 plus(i64 x, i64 y) { return (i64)((uint64_t)x + (uint64_t)y); }

static i64 value_of(Ref ref, const Operands *operands) {
  return ref.slot == NO_SLOT ? ref.offset : plus(operands->at[ref.slot].word, ref.offset);
}

static Address in_workspace(i64 offset, const Operands *operands) {
  return value_of((Ref){SLOT_WORKSPACE, offset}, operands);
}

// Wait for the stream, and return some 32-bit words.
static Status download(const Run *run, Address source, uint32_t words[], size_t count) {
  const int result = driver.cuMemcpyDtoHAsync_v2(words, source, 4 * count, run->stream);
  return driver_status(result ? result : driver.cuStreamSynchronize(run->stream));
}

static Status run_launch(const Run *run, const Launch *x, const Operands *operands) {
  const Kernel *kernel = run->program->kernels[x->kernel];
  Operand call[SLOT_COUNT];
  for (i64 i = 0; i < x->slot_count; i++) call[i] = operands->at[x->slots[i]];
  LaunchAttribute attributes[2];
  unsigned count = 0;
  if (kernel->may_start_early) attributes[count++] = (LaunchAttribute){LAUNCH_MAY_START_EARLY, {1}};
  if (x->cluster_size > 1) attributes[count++] = (LaunchAttribute){LAUNCH_CLUSTER_DIMENSION, {x->cluster_size, 1, 1}};
  const LaunchConfig config = {
      {x->grid_x, x->grid_y, 1}, {x->threads, 1, 1}, x->shared_bytes, run->stream, attributes, count};
  const void *arguments[] = {call, x->args};
  return driver_status(driver.cuLaunchKernelEx(&config, kernel->function, arguments, NULL));
}

// A scalar of any type that cuBLAS computes in. cuBLAS may load both parts at once.
typedef union {
  _Alignas(16) double f64[2];
  float f32[2];
  int32_t i32;
} Scalar;

static Scalar scalar_for(const Gemm *gemm, double value) {
  Scalar scalar = {{0, 0}};
  if (gemm->compute == COMPUTE_64F || gemm->compute == COMPUTE_64F_PEDANTIC)
    scalar.f64[0] = value;
  else if (gemm->compute == COMPUTE_32I)
    scalar.i32 = value >= INT32_MIN && value <= INT32_MAX ? (int32_t)value : 0;
  else
    scalar.f32[0] = (float)value;
  return scalar;
}

static bool is_empty(const GemmCall *call, const uint32_t piece_counts[2]) {
  return call->pieces[0] >= piece_counts[0] || call->pieces[1] >= piece_counts[1];
}

// Return whether a call before this one has written the result at this offset.
static bool is_started(const Gemms *step, const GemmCall *call, i64 out, const uint32_t piece_counts[2]) {
  for (const GemmCall *x = step->calls; x < call; x++) {
    if (is_empty(x, piece_counts) || !x->repeats || out < x->out) continue;
    const i64 distance = out - x->out;
    if (!distance || (x->out_step && distance % x->out_step == 0 && distance / x->out_step < x->repeats)) return true;
  }
  return false;
}

static Status run_gemm_call(const Run *run, const Gemms *step, const GemmCall *call, const uint32_t piece_counts[2],
                            const Operands *operands) {
  const Scalar alpha = scalar_for(&call->gemm, call->weight.real * operands->at[SLOT_ALPHA].real);
  Address a = value_of((Ref){SLOT_A, call->a}, operands);
  Address b = value_of((Ref){SLOT_B, call->b}, operands);
  i64 out = call->out;
  Status status = APE_STATUS_SUCCESS;
  for (i64 turn = 0; !status && turn < call->repeats; turn++) {
    const bool adds = (turn && !call->out_step) || is_started(step, call, out, piece_counts);
    const Scalar beta = scalar_for(&call->gemm, adds ? 1 : operands->at[SLOT_BETA].real);
    const Address target = value_of((Ref){SLOT_OUT, out}, operands);
    status =
        queue_gemm(run->handle, &call->gemm, &alpha, call->is_swapped ? b : a, call->is_swapped ? a : b, &beta, target);
    a = plus(a, call->operand_step);
    b = plus(b, call->operand_step);
    out = plus(out, call->out_step);
  }
  return status;
}

static Status run_gemms(const Run *run, const Gemms *step, const Operands *operands) {
  uint32_t piece_counts[2] = {UINT32_MAX, UINT32_MAX};
  Status status = aim_handle(run->handle, run->stream, in_workspace(step->scratch, operands), step->scratch_bytes);
  if (!status && step->piece_counts >= 0) {
    bool is_captured = false;  // a graph must keep every call
    status = is_capturing(run->stream, &is_captured);
    if (!status && !is_captured) status = download(run, in_workspace(step->piece_counts, operands), piece_counts, 2);
  }
  for (const GemmCall *call = step->calls; !status && call < step->calls + step->count; call++)
    if (!is_empty(call, piece_counts)) status = run_gemm_call(run, step, call, piece_counts, operands);
  return status;
}

static Scalar scalar_at(const Operands *operands, Slot real, Slot imaginary, bool is_double) {
  const double parts[] = {operands->at[real].real, operands->at[imaginary].real};
  return is_double ? (Scalar){{parts[0], parts[1]}} : (Scalar){.f32 = {(float)parts[0], (float)parts[1]}};
}

static Status run_blas_call(const Run *run, const BlasCall *call, const Operands *operands) {
  const Scalar alpha = scalar_at(operands, SLOT_ALPHA, SLOT_ALPHA_IMAGINARY, call->is_double);
  const Scalar beta = scalar_at(operands, SLOT_BETA, SLOT_BETA_IMAGINARY, call->is_double);
  i64 words[WORD_COUNT] = {0};
  for (i64 i = 0; i < call->count; i++) {
    const Ref x = call->arguments[i];
    words[1 + i] = x.slot == SLOT_ALPHA  ? (intptr_t)&alpha
                   : x.slot == SLOT_BETA ? (intptr_t)&beta
                                         : value_of(x, operands);
  }
  const Status status = aim_handle(run->handle, run->stream, in_workspace(0, operands), call->scratch_bytes);
  return status ? status : queue_routine(run->handle, call->function, words, call->is_pedantic);
}

static Status run_fill(const Run *run, const Fill *step, const Operands *operands) {
  const Address target = in_workspace(step->offset, operands);
  const size_t words = (size_t)step->words;
  if (step->source.slot == NO_SLOT) return driver_status(driver.cuMemsetD32Async(target, 0, words, run->stream));
  return driver_status(driver.cuMemcpyDtoDAsync_v2(target, value_of(step->source, operands), 4 * words, run->stream));
}

static Status run_check(const Run *run, const CheckOverflow *step, const Operands *operands) {
  uint32_t has_overflowed = 0;
  const Status status = download(run, in_workspace(step->offset, operands), &has_overflowed, 1);
  return status || !has_overflowed ? status : fail(APE_STATUS_OVERFLOW, "%s", step->message.bytes);
}

// Every binding reads the table as it was before any of them.
static Operands rebound(const Operands *operands, Bindings bindings) {
  Operands own = *operands;
  for (i64 i = 0; i < bindings.count; i++)
    own.at[bindings.items[i].target].word = value_of(bindings.items[i].value, operands);
  return own;
}

static Status run_enter(const Run *run, const Enter *step, const Operands *operands) {
  Operands own = rebound(operands, step->first);
  Status status = APE_STATUS_SUCCESS;
  if (step->unless_in_place && own.at[SLOT_C].word == own.at[SLOT_OUT].word) return status;
  for (i64 turn = 0; !status && turn < step->turns; turn++) {
    if (turn) own = rebound(&own, step->advances);
    status = run_block(run, &run->program->blocks[step->block], &own);
  }
  return status;
}

static Status run_skippable(const Run *run, const Skippable *step, const Operands *operands) {
  bool skips = false;
  const Question question = {step, in_workspace(step->offset, operands), step->patience, run->was_idle};
  const Status status = is_needless(run->program->context, question, run->stream, &skips);
  return status || skips ? status : run_block(run, &run->program->blocks[step->block], operands);
}

static Status run_step(const Run *run, const Step *step, const Operands *operands) {
  switch (step->kind) {
  case LAUNCH:
    return run_launch(run, &step->launch, operands);
  case GEMMS:
    return run_gemms(run, &step->gemms, operands);
  case BLAS_CALL:
    return run_blas_call(run, &step->call, operands);
  case FILL:
    return run_fill(run, &step->fill, operands);
  case CHECK_OVERFLOW:
    return run_check(run, &step->check, operands);
  case SKIPPABLE:
    return run_skippable(run, &step->skippable, operands);
  default:
    return run_enter(run, &step->enter, operands);
  }
}

static Status run_block(const Run *run, const Block *block, const Operands *operands) {
  Status status = APE_STATUS_SUCCESS;
  for (i64 i = 0; !status && i < block->count; i++) status = run_step(run, &block->steps[i], operands);
  return status;
}

Status ape_run(const Program *program, const Operands *operands, Stream stream) {
  Run run = {program, stream, NULL, program->may_skip && is_idle(stream)};
  Status status = program->calls_cublas ? borrow_handle(program->context, &run.handle) : APE_STATUS_SUCCESS;
  if (!status) status = run_block(&run, &program->blocks[program->block_count - 1], operands);
  give_back_handle(program->context, run.handle);
  return status;
}
