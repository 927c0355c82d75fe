#include "kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "locks.h"
#include "planner.h"

enum { MOST_DYNAMIC_SHARED_BYTES = 8, HOPPER = 9 };

static Kernel *among(Kernel *kernel, Text description) {
  while (kernel && strcmp(kernel->description, description.bytes)) kernel = kernel->next;
  return kernel;
}

static Kernel *loaded(Context *context, Text description) {
  lock(KERNELS_LOCK);
  Kernel *kernel = among(context->kernels, description);
  unlock(KERNELS_LOCK);
  return kernel;
}

static int load_function(Text description, Text image, void **function) {
  char name[128];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(description.bytes, "\n"), description.bytes);
  void *module = NULL;
  int result = driver.cuModuleLoadData(&module, image.bytes);
  if (result) return result;
  result = driver.cuModuleGetFunction(function, module, name);
  if (result) driver.cuModuleUnload(module);
  return result;
}

static Status load_one(Context *context, Text description, bool may_start_early, Text image) {
  Kernel *kernel = calloc(1, sizeof *kernel + description.size + 1);
  if (!kernel) return out_of_host_memory();
  const int result = load_function(description, image, &kernel->function);
  if (result) {
    free(kernel);
    return driver_status(result);
  }
  memcpy(kernel->description, description.bytes, description.size);
  kernel->may_start_early = may_start_early;
  kernel->next = context->kernels;
  context->kernels = kernel;
  return APE_STATUS_SUCCESS;
}

static Status load_all(Context *context, Reader *reader) {
  Status status = APE_STATUS_SUCCESS;
  lock(KERNELS_LOCK);
  for (i64 count = read_length(reader); count && !status; count--) {
    const Text description = read_text(reader);
    const bool may_start_early = read_word(reader, 0, 1);
    const Text image = read_text(reader);
    if (reader->is_damaged || among(context->kernels, description)) continue;
    status = load_one(context, description, may_start_early, image);
  }
  unlock(KERNELS_LOCK);
  return status || !reader->is_damaged ? status : damaged_answer();
}

static Status fetch(Context *context, const Text descriptions[], i64 count, Kernel *const kernels[]) {
  Message question = {0};
  write_word(&question, ASK_FOR_KERNELS);
  ape_write(&question, &context->card, sizeof context->card);
  for (i64 i = 0; i < count; i++)
    if (!kernels[i]) write_text(&question, descriptions[i]);
  Answer answer;
  Status status = ask(&question, &answer);
  if (!status) status = load_all(context, &answer.reader);
  free(answer.message.words);
  return status;
}

static bool are_loaded(Context *context, const Text descriptions[], i64 count, Kernel *kernels[]) {
  bool all = true;
  for (i64 i = 0; i < count; i++) all &= (kernels[i] = loaded(context, descriptions[i])) != NULL;
  return all;
}

Status find_kernels(Context *context, const Text descriptions[], i64 count, Kernel *kernels[]) {
  if (are_loaded(context, descriptions, count, kernels)) return APE_STATUS_SUCCESS;
  const Status status = fetch(context, descriptions, count, kernels);
  return status || are_loaded(context, descriptions, count, kernels) ? status : damaged_answer();
}

static Status find_kernel(Context *context, const char *description, Kernel **kernel) {
  return find_kernels(context, &(Text){description, strlen(description)}, 1, kernel);
}

Status allow_shared_bytes(Kernel *kernel, i64 bytes) {
  int result = 0;
  lock(KERNELS_LOCK);
  if (bytes > kernel->shared_bytes) {
    result = driver.cuFuncSetAttribute(kernel->function, MOST_DYNAMIC_SHARED_BYTES, (int)bytes);
    if (!result) kernel->shared_bytes = bytes;
  }
  unlock(KERNELS_LOCK);
  return driver_status(result);
}

// Count the clusters that run at once, if each block takes all the shared memory that it can have.
static Status count_clusters(Context *context) {
  const unsigned shared_bytes = (unsigned)context->card.most_shared_bytes;
  Kernel *empty = NULL;
  Status status = find_kernel(context, "empty", &empty);
  if (!status) status = allow_shared_bytes(empty, shared_bytes);
  for (unsigned size = 2; !status && size <= MOST_CLUSTER_SIZE; size++) {
    LaunchAttribute cluster = {LAUNCH_CLUSTER_DIMENSION, {size, 1, 1}};
    const LaunchConfig config = {{size, 1, 1}, {32, 1, 1}, shared_bytes, NULL, &cluster, 1};
    int count = 0;
    status = driver_status(driver.cuOccupancyMaxActiveClusters(&count, empty->function, &config));
    if (!status) context->resident_clusters[size - 1] = count;
  }
  if (!status) context->resident_clusters[0] = context->card.sms;
  return status;
}

Status describe_fully(Context *context, Card *card) {
  const bool must_count = context->card.major == HOPPER && !context->resident_clusters[0];
  const Status status = must_count ? count_clusters(context) : APE_STATUS_SUCCESS;
  *card = context->card;
  for (int i = 0; i < MOST_CLUSTER_SIZE; i++) card->resident_clusters[i] = context->resident_clusters[i];
  return status;
}

Status ape_load_kernels(const i64 *words, size_t count) {
  Context *context = NULL;
  Reader reader = reader_of(words, count);
  const Status status = current_context(&context);
  return status ? status : load_all(context, &reader);
}

Status ape_find_function(const char *description, void **function) {
  Context *context = NULL;
  Kernel *kernel = NULL;
  Status status = current_context(&context);
  if (!status) status = find_kernel(context, description, &kernel);
  if (!status) *function = kernel->function;
  return status;
}

Status ape_describe_fully(Card *card) {
  Context *context = NULL;
  const Status status = current_context(&context);
  return status ? status : describe_fully(context, card);
}
