#include "locks.h"

#include <pthread.h>

static pthread_mutex_t mutexes[LOCK_COUNT];

void lock(Lock which) { pthread_mutex_lock(&mutexes[which]); }

void unlock(Lock which) { pthread_mutex_unlock(&mutexes[which]); }

// The child of a fork has none of the threads that held them. Each file drops what those may have left half done.
static void reset(void) {
  for (int i = 0; i < LOCK_COUNT; i++) pthread_mutex_init(&mutexes[i], NULL);
}

__attribute__((constructor)) static void set_up(void) {
  reset();
  pthread_atfork(NULL, NULL, reset);
}
