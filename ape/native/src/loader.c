// From a decoded program to one that can run.
#include "program.h"
#include "skipping.h"

static Status prepare_steps(const Program *program, const Block *block) {
  Status status = APE_STATUS_SUCCESS;
  for (Step *step = block->steps; !status && step < block->steps + block->count; step++) {
    if (step->kind == LAUNCH)
      status = allow_shared_bytes(program->kernels[step->launch.kernel], step->launch.shared_bytes);
    if (step->kind == BLAS_CALL) status = find_routine(step->call.name.bytes, &step->call.function);
  }
  return status;
}

static Status bind_to(Context *context, Program *program) {
  Handle *handle = NULL;
  program->context = context;
  Status status = find_kernels(context, program->descriptions, program->kernel_count, program->kernels);
  for (i64 i = 0; !status && i < program->block_count; i++) status = prepare_steps(program, &program->blocks[i]);
  if (!status && program->may_skip) status = prepare_to_skip(context);
  if (!status && program->calls_cublas) status = borrow_handle(context, &handle);
  give_back_handle(context, handle);
  return status;
}

Status load_program(Context *context, Reader *reader, Program **program) {
  Program *decoded = NULL;
  Status status = decode(reader, &decoded);
  if (!status) status = bind_to(context, decoded);
  if (status)
    ape_release_program(decoded);
  else
    *program = decoded;
  return status;
}

Status ape_load_program(const i64 *words, size_t count, Program **program) {
  Context *context = NULL;
  Reader reader = reader_of(words, count);
  const Status status = current_context(&context);
  return status ? status : load_program(context, &reader, program);
}
