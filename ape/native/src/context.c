#include "context.h"

#include <pthread.h>
#include <stdlib.h>

#include "locks.h"

static Context *_Atomic contexts;  // which grows at its head, under CONTEXTS_LOCK

static int describe(int device, Card *card) {
  const struct {
    int code;
    i64 *field;
  } attributes[] = {{75, &card->major},
                    {76, &card->minor},
                    {16, &card->sms},
                    {13, &card->clock_khz},
                    {36, &card->memory_clock_khz},
                    {37, &card->bus_bits},
                    {115, &card->has_memory_pools},
                    {97, &card->most_shared_bytes}};
  *card = (Card){0};
  size_t memory_bytes = 0;
  int result = driver.cuDeviceGetName(card->name, sizeof card->name - 1, device);
  if (!result) result = driver.cuDeviceTotalMem_v2(&memory_bytes, device);
  card->memory_bytes = (i64)memory_bytes;
  for (size_t i = 0; !result && i < LENGTH(attributes); i++) {
    int value = 0;
    result = driver.cuDeviceGetAttribute(&value, attributes[i].code, device);
    *attributes[i].field = value;
  }
  return result;
}

Status ape_describe(int ordinal, Card *card) {
  int device = 0;
  Status status = load_driver();
  if (!status) status = driver_status(driver.cuDeviceGet(&device, ordinal));
  return status ? status : driver_status(describe(device, card));
}

static int current_id(unsigned long long *id) {
  void *current = NULL;
  int result = driver.cuCtxGetCurrent(&current);
  if (!result && !current) {
    int device = 0;
    result = driver.cuDeviceGet(&device, 0);
    if (!result) result = driver.cuDevicePrimaryCtxRetain(&current, device);
    if (!result) result = driver.cuCtxSetCurrent(current);
  }
  return result ? result : driver.cuCtxGetId(current, id);
}

static Context *known(unsigned long long id) {
  Context *context = contexts;
  while (context && context->id != id) context = context->next;
  return context;
}

static Status add(unsigned long long id) {
  Context *context = calloc(1, sizeof *context);
  if (!context) return out_of_host_memory();
  int result = driver.cuCtxGetDevice(&context->device);
  if (!result) result = driver.cuCtxGetCurrent(&context->raw);
  if (!result) result = describe(context->device, &context->card);
  if (result) {
    free(context);
    return driver_status(result);
  }
  context->id = id;
  context->next = contexts;
  contexts = context;
  return APE_STATUS_SUCCESS;
}

Status current_context(Context **context) {
  unsigned long long id = 0;
  Status status = load_driver();
  if (!status) status = driver_status(current_id(&id));
  if (status || (*context = known(id))) return status;
  lock(CONTEXTS_LOCK);
  if (!known(id)) status = add(id);
  unlock(CONTEXTS_LOCK);
  *context = known(id);
  return status;
}

Context *all_contexts(void) { return contexts; }

Context *known_current_context(void) {
  unsigned long long id = 0;
  return contexts && !driver.cuCtxGetId(NULL, &id) ? known(id) : NULL;
}

static void forget(void) { contexts = NULL; }

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget); }
