#include "gate_keys.h"

#include <string.h>

#include "locks.h"
#include "words.h"

// A key belongs to one set, which drops its oldest.
typedef struct {
  uint64_t hashes[GATE_WAYS];
  Count counts[GATE_WAYS];
  int oldest;
} Set;

static Set sets[GATE_SETS];  // these two are under GATE_LOCK
static GateKey keys[GATE_SETS][GATE_WAYS];

static size_t bytes_of(const GateKey *key) { return sizeof key->count + (size_t)key->count * sizeof *key->words; }

bool count_if_kept(const GateKey *key) {
  if (key->count > KEY_WORDS) return false;
  const uint64_t hash = hash_of(key->words, (size_t)key->count), at = hash % GATE_SETS;
  bool is_kept = false;
  lock(GATE_LOCK);
  for (int i = 0; !is_kept && i < GATE_WAYS; i++) {
    is_kept = sets[at].hashes[i] == hash && !memcmp(&keys[at][i], key, bytes_of(key));
    sets[at].counts[i].calls += is_kept;
  }
  unlock(GATE_LOCK);
  return is_kept;
}

Count keep_key(const GateKey *key, i64 ticket) {
  if (key->count > KEY_WORDS) return (Count){ticket, 0};
  const uint64_t hash = hash_of(key->words, (size_t)key->count), at = hash % GATE_SETS;
  Set *set = &sets[at];
  lock(GATE_LOCK);
  const int way = set->oldest;
  const Count dropped = set->counts[way];
  set->oldest = (way + 1) % GATE_WAYS;
  set->hashes[way] = hash;
  set->counts[way] = (Count){ticket, 0};
  memcpy(&keys[at][way], key, bytes_of(key));
  unlock(GATE_LOCK);
  return dropped;
}

i64 ape_gate_collect(Count *counts) {
  i64 found = 0;
  lock(GATE_LOCK);
  for (Set *set = sets; set < sets + GATE_SETS; set++) {
    for (Count *count = set->counts; count < set->counts + GATE_WAYS; count++) {
      if (!count->calls) continue;
      counts[found++] = *count;
      count->calls = 0;
    }
  }
  unlock(GATE_LOCK);
  return found;
}
