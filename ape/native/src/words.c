#include "words.h"

#include <stdlib.h>
#include <string.h>

Reader reader_of(const i64 *words, size_t count) { return (Reader){words, count ? words + count : words, false}; }

static i64 words_left(const Reader *reader) { return reader->is_damaged ? 0 : reader->end - reader->next; }

const void *read_record(Reader *reader, size_t bytes) {
  reader->is_damaged |= bytes / 8 > (size_t)words_left(reader);
  if (reader->is_damaged) return NULL;
  const i64 *record = reader->next;
  reader->next += bytes / 8;
  return record;
}

i64 read_word(Reader *reader, i64 least, i64 most) {
  const i64 *word = read_record(reader, 8);
  reader->is_damaged = !word || *word < least || *word > most;
  return reader->is_damaged ? 0 : *word;
}

i64 read_length(Reader *reader) { return read_word(reader, 0, words_left(reader)); }

const void *read_list(Reader *reader, size_t item_bytes, i64 *length) {
  *length = read_length(reader);
  const void *items = read_record(reader, (size_t)*length * item_bytes);
  if (!items) *length = 0;
  return items;
}

Text read_text(Reader *reader) {
  const size_t size = (size_t)read_word(reader, 0, 8 * words_left(reader));
  const char *bytes = read_record(reader, size + 8);
  reader->is_damaged = !bytes || bytes[size];
  return reader->is_damaged ? (Text){"", 0} : (Text){bytes, size};
}

void *extend(Message *message, size_t bytes) {
  const size_t more = (bytes + 7) / 8;
  i64 *words = message->is_incomplete ? NULL : realloc(message->words, 8 * (message->count + more + 1));
  message->is_incomplete = !words;
  if (!words) return NULL;
  void *room = memset(words + message->count, 0, 8 * more);
  message->words = words;
  message->count += more;
  return room;
}

void ape_write(Message *message, const void *record, size_t bytes) {
  void *room = extend(message, bytes);
  if (room) memcpy(room, record, bytes);
}

void write_word(Message *message, i64 word) { ape_write(message, &word, sizeof word); }

void write_text(Message *message, Text text) {
  write_word(message, (i64)text.size);
  ape_write(message, text.bytes, text.size + 1);
}
