#include "cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "locks.h"
#include "planner.h"

// A key belongs to one set, which drops the entry that has gone longest unused. One call of a solver can bring a
// thousand shapes.
#ifndef CACHE_SETS
#define CACHE_SETS 2048
#endif

enum { WAYS = 8 };

typedef struct {
  Key key;
  const Context *context;
  uint64_t era;
} Name;

typedef struct {
  Name name;
  Program *program;
} Entry;

static Entry *sets[CACHE_SETS][WAYS];  // each from the most recently used on, under CACHE_LOCK
static _Atomic uint64_t era;

void ape_forget_programs(void) { era++; }

static Entry **set_of(const Name *name) {
  i64 words[sizeof *name / 8];
  memcpy(words, name, sizeof words);
  return sets[hash_of(words, LENGTH(words)) % CACHE_SETS];
}

// Put an entry first, in place of the one at this position, and return that one.
static Entry *put_first(Entry **set, int position, Entry *entry) {
  Entry *replaced = set[position];
  memmove(set + 1, set, (size_t)position * sizeof *set);
  set[0] = entry;
  return replaced;
}

static Program *find(const Name *name) {
  Entry **set = set_of(name);
  Program *program = NULL;
  lock(CACHE_LOCK);
  for (int i = 0; !program && i < WAYS && set[i]; i++) {
    if (memcmp(&set[i]->name, name, sizeof *name)) continue;
    program = put_first(set, i, set[i])->program;
    program->holders++;
  }
  unlock(CACHE_LOCK);
  return program;
}

static void keep(const Name *name, Program *program) {
  Entry *entry = malloc(sizeof *entry);
  if (!entry) return;
  *entry = (Entry){*name, program};
  program->holders++;
  lock(CACHE_LOCK);
  Entry *oldest = put_first(set_of(name), WAYS - 1, entry);
  unlock(CACHE_LOCK);
  if (oldest) ape_release_program(oldest->program);
  free(oldest);
}

static Status plan(Context *context, const Key *key, Program **program) {
  Card card;
  Status status = describe_fully(context, &card);
  if (status) return status;
  Message question = {0};
  write_word(&question, ASK_FOR_PROGRAM);
  ape_write(&question, &card, sizeof card);
  ape_write(&question, key, sizeof *key);
  Answer answer;
  status = ask(&question, &answer);
  const Verdict *verdict = key->is_offered ? read_record(&answer.reader, sizeof *verdict) : NULL;
  if (!status) status = load_program(context, &answer.reader, program);
  if (!status && verdict) (*program)->verdict = *verdict;
  free(answer.message.words);
  return status;
}

Program *cached_program(Context *context, const Key *key) { return find(&(Name){*key, context, era}); }

Status plan_program(Context *context, const Key *key, Program **program) {
  const Name name = {*key, context, era};
  const Status status = plan(context, key, program);
  if (!status) keep(&name, *program);
  return status;
}

static void forget(void) { memset(sets, 0, sizeof sets); }

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget); }
