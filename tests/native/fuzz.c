// A fuzzer of the decoder, which also runs on the stubs what decodes.
//
//   fuzz TURNS SEED FILE...    mutates the encoded programs in these files, and prints how many decoded and ran
//
// For libFuzzer, compile it and the library's sources with -DLIBFUZZER -fsanitize=fuzzer, and link the stub driver.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "planner.h"
#include "program.h"
#include "stub.h"

enum { MOST_WORDS = 1 << 15, MOST_WORK = 2000 };

static long decoded, finished;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Answer with each kernel's description as its image.
static void planner(const i64 *question, size_t count, Message *answer) {
  const i64 *first = question + 1 + sizeof(Card) / 8, *end = question + count;
  i64 head[] = {APE_STATUS_SUCCESS, 0};
  if (question[0] != ASK_FOR_KERNELS) abort();
  for (const i64 *text = first; text < end; text += *text / 8 + 2) head[1]++;
  ape_write(answer, head, sizeof head);
  for (const i64 *text = first; text < end; text += *text / 8 + 2) {
    ape_write(answer, text, (size_t)*text + 9);
    ape_write(answer, &(i64){1}, 8);
    ape_write(answer, text, (size_t)*text + 9);
  }
}

// Return the steps and turns of a run. A program may rightly ask for more than could ever be run.
static double work_of(const Program *program) {
  double *work = calloc((size_t)program->block_count, sizeof *work), last = 0;
  for (i64 i = 0; i < program->block_count; last = work[i++]) {
    const Block *block = &program->blocks[i];
    for (const Step *x = block->steps; x < block->steps + block->count; x++) {
      if (x->kind == SKIPPABLE) work[i] += work[x->skippable.block];
      if (x->kind == ENTER) work[i] += (double)x->enter.turns * (1 + work[x->enter.block]);
      for (i64 j = 0; x->kind == GEMMS && j < x->gemms.count; j++) work[i] += (double)x->gemms.calls[j].repeats;
      work[i] = work[i] < MOST_WORK ? work[i] + 1 : MOST_WORK;
    }
  }
  free(work);
  return last;
}

// A new context keeps the list of kernels short.
static void start_afresh(void) {
  void *context = NULL;
  stub[STUB_HAS_MEMORY] = 0;
  stub[STUB_IS_QUIET] = 1;  // the stubs refuse most mutants' arguments, as the real ones would
  stub[STUB_DOWNLOADED_WORD] = decoded % 3;
  if (!dlopen("libcublas.so.13", RTLD_LAZY)) abort();
  if (cuInit(0) || cuDevicePrimaryCtxReset_v2(0) || cuDevicePrimaryCtxRetain(&context, 0)) abort();
  cuCtxSetCurrent(context);
  ape_set_planner(planner, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static long calls;
  if (calls++ % 2048 == 0) start_afresh();
  i64 *words = malloc(size + !size);
  Program *program = NULL;
  const Status status = ape_load_program(size ? memcpy(words, data, size) : words, size / 8, &program);
  free(words);
  if (!status != !!program) abort();
  if (status) return 0;
  const Operands operands = {{{1 << 20}, {2 << 20}, {3 << 20}, {4 << 20}, {5 << 20}}};
  decoded++;
  if (work_of(program) < MOST_WORK) finished += !ape_run(program, &operands, NULL);
  ape_release_program(program);
  return 0;
}

#ifndef LIBFUZZER
typedef struct {
  i64 words[MOST_WORDS];
  size_t count;
} Sample;

static uint64_t state;

static size_t below(size_t bound) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (size_t)(state >> 33) % bound;
}

static void mutate(Sample *x, const Sample *other) {
  static const i64 edges[] = {0,         1,          -1,        -2,        SLOT_COUNT,   SLOT_COUNT - 1,   MOST_DEPTH,
                              INT32_MAX, UINT32_MAX, INT64_MAX, INT64_MIN, (i64)1 << 61, (i64)0x7FF8 << 48};
  const size_t at = below(x->count), rest = x->count - at, from = below(other->count);
  const size_t some = 1 + below(rest < other->count - from ? rest : other->count - from);
  switch (below(12)) {
  case 0:
    x->count = at + 1;
    break;
  case 1:
    memmove(x->words + at, x->words + at + 1, 8 * (rest - 1));
    x->count -= x->count > 1;
    break;
  case 2:
    memmove(x->words + at + 1, x->words + at, 8 * rest);
    x->count++;
    break;
  case 3:
    memcpy(x->words + at, other->words + from, 8 * some);
    break;
  case 4:
  case 5:
    x->words[at] ^= (i64)((uint64_t)1 << below(64));
    break;
  case 6:
  case 7:
    x->words[at] = (i64)((uint64_t)x->words[at] + below(9) - 4);
    break;
  default:
    x->words[at] = edges[below(LENGTH(edges))];
  }
}

int main(int count, char **given) {
  static Sample samples[64], mutant;
  const size_t sample_count = (size_t)count - 3;
  if (count < 4 || sample_count > LENGTH(samples)) return 2;
  for (size_t i = 0; i < sample_count; i++) {
    FILE *file = fopen(given[3 + i], "rb");
    if (!file || !(samples[i].count = fread(samples[i].words, 8, MOST_WORDS - 8, file))) return 2;
    fclose(file);
    LLVMFuzzerTestOneInput((uint8_t *)samples[i].words, 8 * samples[i].count);
  }
  printf("%ld %ld\n", decoded, finished);
  state = (uint64_t)atoll(given[2]);
  for (long turns = atol(given[1]); turns > 0; turns--) {
    const Sample *sample = &samples[below(sample_count)];
    memcpy(mutant.words, sample->words, 8 * (mutant.count = sample->count));
    for (size_t changes = 1 + below(4); changes; changes--) mutate(&mutant, &samples[below(sample_count)]);
    LLVMFuzzerTestOneInput((uint8_t *)mutant.words, 8 * mutant.count);
  }
  printf("%ld %ld\n", decoded, finished);
  return 0;
}
#endif
