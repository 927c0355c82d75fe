// The keys of the convolutions that ape has left, and how often each has come again.
#pragma once

#include "status.h"

enum { KEY_WORDS = 63, GATE_SETS = 512, GATE_WAYS = 8 };

typedef struct {
  i64 count;  // above KEY_WORDS if they did not fit
  i64 words[KEY_WORDS];
} GateKey;

// Python knows a key by the ticket that it gave it, which is never 0.
typedef struct {
  i64 ticket, calls;
} Count;

// If the key is kept, count a call of it and return true.
bool count_if_kept(const GateKey *key);

// Keep a key, and return the count of the one that had to go, which may be this one.
Count keep_key(const GateKey *key, i64 ticket);

// Move the counts that are not 0 into an array of GATE_SETS * GATE_WAYS, and return how many there are.
SHARED i64 ape_gate_collect(Count *counts);
