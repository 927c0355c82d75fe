// All that passes between Python and C is 64-bit words. A list is its length and then its items. A text is its length
// in bytes, and then those bytes and enough zeros to fill a word, at least one. ape/native/words.py is the other side.
#pragma once

#include "status.h"

typedef struct {
  const char *bytes;  // followed by a zero
  size_t size;
} Text;

// Once anything is out of range a reader is damaged, and it returns only zeros, empty texts and null pointers.
typedef struct {
  const i64 *next, *end;
  bool is_damaged;
} Reader;

Reader reader_of(const i64 *words, size_t count);
i64 read_word(Reader *reader, i64 least, i64 most);
const void *read_record(Reader *reader, size_t bytes);
const void *read_list(Reader *reader, size_t item_bytes, i64 *length);
Text read_text(Reader *reader);

// Return the length of a list whose items vary in size.
i64 read_length(Reader *reader);

static inline uint64_t hash_of(const i64 words[], size_t count) {
  uint64_t hash = 0;
  for (size_t i = 0; i < count; i++) {
    hash = (hash ^ (uint64_t)words[i]) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return hash;
}

// Words that grow at their end. Whoever holds them frees `words`.
typedef struct {
  i64 *words;
  size_t count;
  bool is_incomplete;  // because the host ran out of memory
} Message;

// Return room for these many more bytes, filled with zeros to a whole word, or null.
void *extend(Message *message, size_t bytes);
void write_word(Message *message, i64 word);
void write_text(Message *message, Text text);
SHARED void ape_write(Message *message, const void *record, size_t bytes);
