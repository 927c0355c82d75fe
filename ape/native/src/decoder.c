#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "planner.h"
#include "program.h"

static bool is_slot(i64 slot) { return slot >= 0 && slot < SLOT_COUNT; }

static i64 read_size(Reader *reader) { return read_word(reader, 0, INT64_MAX); }

static unsigned read_unsigned(Reader *reader, i64 least) { return (unsigned)read_word(reader, least, INT_MAX); }

static void read_launch(Reader *reader, const Program *program, Launch *launch) {
  i64 arg_count = 0;
  launch->kernel = read_word(reader, 0, program->kernel_count - 1);
  launch->grid_x = read_unsigned(reader, 1);
  launch->grid_y = read_unsigned(reader, 1);
  launch->threads = read_unsigned(reader, 1);
  launch->shared_bytes = read_unsigned(reader, 0);
  launch->cluster_size = read_unsigned(reader, 1);
  launch->slots = read_list(reader, sizeof(i64), &launch->slot_count);
  launch->args = read_list(reader, sizeof(i64), &arg_count);
  reader->is_damaged |= launch->slot_count > SLOT_COUNT;
  for (i64 i = 0; i < launch->slot_count; i++) reader->is_damaged |= !is_slot(launch->slots[i]);
}

static void read_gemms(Reader *reader, Gemms *gemms) {
  gemms->scratch = read_size(reader);
  gemms->scratch_bytes = read_size(reader);
  gemms->piece_counts = read_word(reader, -1, INT64_MAX);
  gemms->calls = read_list(reader, sizeof(GemmCall), &gemms->count);
  for (i64 i = 0; i < gemms->count; i++) {
    const GemmCall *call = &gemms->calls[i];
    reader->is_damaged |= call->repeats < 0 || call->out < 0 || call->out_step < 0;
  }
}

static void read_blas_call(Reader *reader, BlasCall *call) {
  call->is_double = read_word(reader, 0, 1);
  call->is_pedantic = read_word(reader, 0, 1);
  call->scratch_bytes = read_size(reader);
  call->arguments = read_list(reader, sizeof(Ref), &call->count);
  call->name = read_text(reader);
  reader->is_damaged |= call->count >= WORD_COUNT || strncmp(call->name.bytes, "cublas", strlen("cublas"));
  for (i64 i = 0; i < call->count; i++)
    reader->is_damaged |= !is_slot(call->arguments[i].slot) && call->arguments[i].slot != NO_SLOT;
}

static void read_fill(Reader *reader, Fill *fill) {
  fill->offset = read_size(reader);
  fill->words = read_word(reader, 0, INT64_MAX / 4);
  fill->source.slot = read_word(reader, NO_SLOT, SLOT_COUNT - 1);
  fill->source.offset = read_word(reader, INT64_MIN, INT64_MAX);
}

static void read_bindings(Reader *reader, Bindings *bindings) {
  bindings->items = read_list(reader, sizeof(Binding), &bindings->count);
  for (i64 i = 0; i < bindings->count; i++) {
    const Binding *x = &bindings->items[i];
    reader->is_damaged |= !is_slot(x->target) || !(is_slot(x->value.slot) || x->value.slot == NO_SLOT);
  }
}

// A block enters only earlier ones, so every program ends, and its depth bounds the executor's stack.
static i64 read_block(Reader *reader, const Program *program, Block *block) {
  const i64 index = read_word(reader, 0, block - program->blocks - 1), depth = program->blocks[index].depth + 1;
  if (depth > block->depth) block->depth = depth;
  reader->is_damaged |= depth > MOST_DEPTH;
  return index;
}

static void read_enter(Reader *reader, const Program *program, Block *block, Enter *enter) {
  enter->block = read_block(reader, program, block);
  enter->turns = read_size(reader);
  enter->unless_in_place = read_word(reader, 0, 1);
  read_bindings(reader, &enter->first);
  read_bindings(reader, &enter->advances);
}

static void read_step(Reader *reader, Program *program, Block *block, Step *step) {
  step->kind = (StepKind)read_word(reader, LAUNCH, ENTER);
  switch (step->kind) {
  case LAUNCH:
    read_launch(reader, program, &step->launch);
    break;
  case GEMMS:
    read_gemms(reader, &step->gemms);
    program->calls_cublas = true;
    break;
  case BLAS_CALL:
    read_blas_call(reader, &step->call);
    program->calls_cublas = true;
    break;
  case FILL:
    read_fill(reader, &step->fill);
    break;
  case CHECK_OVERFLOW:
    step->check.offset = read_size(reader);
    step->check.message = read_text(reader);
    break;
  case SKIPPABLE:
    step->skippable.offset = read_size(reader);
    step->skippable.patience = read_word(reader, 0, INT64_MAX / 2);
    step->skippable.block = read_block(reader, program, block);
    program->may_skip = true;
    break;
  case ENTER:
    read_enter(reader, program, block, &step->enter);
  }
}

// Read a list's length, and return zeroed room for its items. Without memory the list is empty and the room null.
static void *new_list(Reader *reader, size_t item_bytes, i64 *length) {
  *length = read_length(reader);
  void *items = calloc((size_t)*length + 1, item_bytes);
  if (!items) *length = 0;
  return items;
}

static Status read_program(Reader *reader, Program *program) {
  program->workspace = read_size(reader);
  program->descriptions = new_list(reader, sizeof(Text), &program->kernel_count);
  program->kernels = calloc((size_t)program->kernel_count + 1, sizeof(Kernel *));
  if (!program->descriptions || !program->kernels) return out_of_host_memory();
  for (i64 i = 0; i < program->kernel_count; i++) program->descriptions[i] = read_text(reader);
  program->blocks = new_list(reader, sizeof(Block), &program->block_count);
  if (!program->blocks) return out_of_host_memory();
  for (Block *block = program->blocks; block < program->blocks + program->block_count; block++) {
    block->steps = new_list(reader, sizeof(Step), &block->count);
    if (!block->steps) return out_of_host_memory();
    for (i64 i = 0; i < block->count; i++) read_step(reader, program, block, &block->steps[i]);
  }
  const bool is_whole = !reader->is_damaged && reader->next == reader->end && program->block_count;
  return is_whole ? APE_STATUS_SUCCESS : damaged_answer();
}

Status decode(Reader *reader, Program **program) {
  if (reader->is_damaged || reader->next == reader->end) return damaged_answer();
  const size_t count = (size_t)(reader->end - reader->next);
  Program *decoded = calloc(1, sizeof *decoded);
  if (!decoded) return out_of_host_memory();
  decoded->holders = 1;
  decoded->words = malloc(8 * count);
  Reader own = decoded->words ? reader_of(memcpy(decoded->words, reader->next, 8 * count), count) : (Reader){0};
  const Status status = decoded->words ? read_program(&own, decoded) : out_of_host_memory();
  if (status)
    ape_release_program(decoded);
  else
    *program = decoded;
  return status;
}

void ape_release_program(Program *program) {
  if (!program || --program->holders) return;
  for (i64 i = 0; i < program->block_count; i++) free(program->blocks[i].steps);
  free(program->blocks);
  free(program->descriptions);
  free(program->kernels);
  free(program->words);
  free(program);
}
