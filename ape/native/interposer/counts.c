// The counts of the report. ape/routing/interposer.py reads this layout, from memory or from a file.
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interposer.h"

typedef struct {
  _Atomic i64 calls, nanoseconds, vendors_nanoseconds, entries, redone;
  _Atomic uint64_t flops;  // the bits of a double
} Row;

typedef struct {
  char failure[1024];  // the first reason for FAILED
  struct {
    char operation[16];
    Row rows[TYPE_COUNT][REASON_COUNT];
  } entries[ENTRY_COUNT];
} Counts;

#define AS_ONE(...) +1
_Static_assert((0 ROUTED_ENTRIES(AS_ONE)) * TYPE_COUNT <= COUNTER_COUNT, "each row that is taken has a counter");

static Counts *_Atomic counts;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // for all but adding to a row
static bool is_in_a_file;

// Under `ape run --report` each process keeps its counts in a file of its own, so they outlast any end of it.
static int new_file(void) {
  const char *folder = getenv("APE_REPORT");
  char path[PATH_MAX];
  if (!folder || snprintf(path, sizeof path, "%s/XXXXXX.counts", folder) >= (int)sizeof path) return -1;
  const int file = mkostemps(path, (int)strlen(".counts"), O_CLOEXEC);
  if (file < 0 || !posix_fallocate(file, 0, sizeof(Counts))) return file;
  close(file);
  unlink(path);
  return -1;
}

static Counts *new_counts(void) {
  const int file = new_file();
  is_in_a_file = file >= 0;
  Counts *own =
      mmap(NULL, sizeof *own, PROT_READ | PROT_WRITE, is_in_a_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
  if (is_in_a_file) close(file);
  if (own == MAP_FAILED) return NULL;
  for (int i = 0; i < ENTRY_COUNT; i++)
    snprintf(own->entries[i].operation, sizeof own->entries[i].operation, "%s", ENTRY[i].operation);
  return own;
}

// Return the counts, with what the kernels have redone so far, and their size. Before the first call there are none.
SHARED const Counts *ape_counts(size_t *bytes) {
  i64 totals[COUNTER_COUNT] = {0};
  Counts *own = counts;
  *bytes = sizeof *own;
  if (own) ape_collect_counters(totals);
  for (int i = 0; i < COUNTER_COUNT && i / TYPE_COUNT < ENTRY_COUNT; i++)
    if (totals[i]) own->entries[i / TYPE_COUNT].rows[i % TYPE_COUNT][TAKEN].redone += totals[i];
  return own;
}

static void collect_at_exit(void) { ape_counts(&(size_t){0}); }

// The first call comes after CUDA's runtime has started, so this handler runs before that ends.
static Counts *own_counts(void) {
  if (counts) return counts;
  pthread_mutex_lock(&mutex);
  if (!counts && (counts = new_counts()) && is_in_a_file) atexit(collect_at_exit);
  pthread_mutex_unlock(&mutex);
  return counts;
}

static void add_flops(Row *row, double flops) {
  union {
    uint64_t bits;
    double value;
  } before = {row->flops}, after;
  do after.value = before.value + flops;
  while (!atomic_compare_exchange_weak(&row->flops, &before.bits, after.bits));
}

void count(const Call *call) {
  const Verdict *verdict = &call->verdict;
  Counts *own = own_counts();
  if (!own || verdict->reason < 0 || verdict->reason >= REASON_COUNT) return;
  Row *row = &own->entries[call->index].rows[kind_of(call->product.type)][verdict->reason];
  const bool is_first = !row->calls++;
  if (call->flops > 0) add_flops(row, call->flops);
  if (verdict->reason <= NO_GAIN) {
    row->nanoseconds += verdict->reason ? verdict->vendors_nanoseconds : verdict->nanoseconds;
    row->vendors_nanoseconds += verdict->vendors_nanoseconds;
  }
  if (verdict->reason == TAKEN) row->entries += verdict->entries;
  if (verdict->reason != FAILED || !is_first) return;
  pthread_mutex_lock(&mutex);
  if (!own->failure[0]) snprintf(own->failure, sizeof own->failure, "%s", apeGetLastError());
  pthread_mutex_unlock(&mutex);
}

static void forget(void) {
  counts = NULL;
  pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget); }
