// Asking Python's planner for a thread that is not Python's. Whoever holds the GIL may be waiting for that thread, so
// another one asks in its place, and can be left behind.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "planner.h"

enum { GIL_PATIENCE_MILLISECONDS = 2000 };

typedef struct {
  Planner planner;
  Message question, answer;
  pthread_t thread;
  atomic_int holders;
} Errand;

static void release(Errand *errand) {
  if (--errand->holders) return;
  free(errand->question.words);
  free(errand->answer.words);
  free(errand);
}

static void *run(void *data) {
  Errand *errand = data;
  errand->planner(errand->question.words, errand->question.count, &errand->answer);
  release(errand);
  return NULL;
}

static Errand *start(Planner planner, const Message *question) {
  Errand *errand = calloc(1, sizeof *errand);
  if (!errand) return NULL;
  errand->planner = planner;
  errand->holders = 2;
  if (question) ape_write(&errand->question, question->words, 8 * question->count);
  if (!errand->question.is_incomplete && !pthread_create(&errand->thread, NULL, run, errand)) return errand;
  errand->holders--;
  release(errand);
  return NULL;
}

static bool ends_within(const Errand *errand, i64 milliseconds) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  const i64 nanoseconds = time.tv_nsec + 1000000 * milliseconds;
  return !pthread_timedjoin_np(errand->thread, NULL,
                               &(struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000});
}

static void leave(Errand *errand, bool has_ended) {
  if (!has_ended) pthread_detach(errand->thread);
  release(errand);
}

static bool python_responds(Planner planner) {
  Errand *probe = start(planner, NULL);
  const bool has_ended = probe && ends_within(probe, GIL_PATIENCE_MILLISECONDS);
  if (probe) leave(probe, has_ended);
  return has_ended;
}

Status ask_by_proxy(Planner planner, const Message *question, Message *answer) {
  Errand *errand = start(planner, question);
  if (!errand) return out_of_host_memory();
  bool has_ended = false;
  do has_ended = ends_within(errand, GIL_PATIENCE_MILLISECONDS / 8);
  while (!has_ended && python_responds(planner));  // compiling may take long
  if (has_ended) {
    *answer = errand->answer;
    errand->answer.words = NULL;
  }
  leave(errand, has_ended);
  if (has_ended) return answer->is_incomplete ? out_of_host_memory() : APE_STATUS_SUCCESS;
  return fail(APE_STATUS_PLANNER_FAILED,
              "The planner needs the GIL, which another thread keeps. Have it release that.");
}
