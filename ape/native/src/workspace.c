#include "workspace.h"

#include <stdlib.h>

#include "locks.h"

enum { PINNED = 1, ON_A_DEVICE = 1, POOL_RELEASE_THRESHOLD = 4, NO_DESTRUCTOR_SYNC = 1, MOVE_REFERENCES = 1 };

// Memory that lasts as long as a graph and all that is made from it. A node that allocates would be simpler, but a graph
// with one cannot be cloned, nested or instantiated twice, and the program may mean to do so.
typedef struct GraphBuffer {
  struct GraphBuffer *next;
  Address address;
  i64 bytes;
  uint64_t capture;  // whose calls on this stream share it, since they run in order
  Stream stream;
  atomic_bool is_in_use, is_orphaned;
} GraphBuffer;

// The driver calls this, and allows no call of CUDA in it.
static void orphan(void *buffer) { ((GraphBuffer *)buffer)->is_orphaned = true; }

// Return whether there were any.
static bool free_orphans(Context *context, Stream stream) {
  bool has_freed = false;
  lock(WORKSPACE_LOCK);
  GraphBuffer *kept = NULL;
  for (GraphBuffer *x = context->graph_buffers, *next; x; x = next) {
    next = x->next;
    if (x->is_orphaned && !x->is_in_use) {
      driver.cuMemFreeAsync(x->address, stream);
      free(x);
      has_freed = true;
    } else {
      x->next = kept;
      kept = x;
    }
  }
  context->graph_buffers = kept;
  unlock(WORKSPACE_LOCK);
  return has_freed;
}

static int give_to_the_graph(GraphBuffer *buffer, void *graph) {
  void *object = NULL;
  int result = driver.cuUserObjectCreate(&object, buffer, orphan, 1, NO_DESTRUCTOR_SYNC);
  if (result) return result;
  buffer->is_orphaned = false;
  result = driver.cuGraphRetainUserObject(graph, object, 1, MOVE_REFERENCES);
  if (result) driver.cuUserObjectRelease(object, 1);
  return result;
}

// Return a buffer that serves this capture already, or else an orphan, or else a new one. A capture's buffers at least
// double in size, so that together they stay under four times its largest workspace.
static int find_buffer(Workspace *workspace, uint64_t capture, i64 bytes, GraphBuffer **found) {
  i64 held = 0, largest = 0;
  for (GraphBuffer *x = workspace->context->graph_buffers; x; x = x->next) {
    const bool is_own = x->capture == capture && x->stream == workspace->stream && !x->is_orphaned;
    if (x->bytes >= bytes && !x->is_in_use && (is_own || (x->is_orphaned && !*found))) *found = x;
    if (is_own && x->bytes > largest) largest = x->bytes;
    held += x->bytes;
  }
  if (*found) return 0;
  const i64 room = workspace->graph_limit ? workspace->graph_limit - held : INT64_MAX;
  const i64 size = 2 * largest > bytes && 2 * largest <= room ? 2 * largest : bytes;
  GraphBuffer *buffer = size <= room ? calloc(1, sizeof *buffer) : NULL;
  const int result = buffer ? driver.cuMemAlloc_v2(&buffer->address, (size_t)size) : CUDA_OUT_OF_MEMORY;
  if (result) {
    free(buffer);
    return result;
  }
  buffer->bytes = size;
  buffer->is_orphaned = true;
  buffer->next = workspace->context->graph_buffers;
  workspace->context->graph_buffers = *found = buffer;
  return 0;
}

static int take_for_a_graph(Workspace *workspace, i64 bytes) {
  int state = 0;
  uint64_t capture = 0;
  void *graph = NULL;
  GraphBuffer *buffer = NULL;
  int result = driver.cuStreamGetCaptureInfo_v2(workspace->stream, &state, &capture, &graph, NULL, NULL);
  if (result) return result;
  lock(WORKSPACE_LOCK);
  result = find_buffer(workspace, capture, bytes, &buffer);
  if (!result && buffer->is_orphaned) result = give_to_the_graph(buffer, graph);
  if (!result) {
    buffer->capture = capture;
    buffer->stream = workspace->stream;
    buffer->is_in_use = true;
    workspace->buffer = buffer;
    workspace->address = buffer->address;
  }
  unlock(WORKSPACE_LOCK);
  return result;
}

// Orphans that are too small to serve may be what takes the room. The captured stream cannot free them.
static int make_room_and_take(Workspace *workspace, i64 bytes) {
  Stream aside = NULL;
  const int result = take_for_a_graph(workspace, bytes);
  if (result != CUDA_OUT_OF_MEMORY || driver.cuStreamCreate(&aside, NON_BLOCKING)) return result;
  const bool has_freed = free_orphans(workspace->context, aside) && !driver.cuStreamSynchronize(aside);
  driver.cuStreamDestroy_v2(aside);
  return has_freed ? take_for_a_graph(workspace, bytes) : result;
}

// The pool keeps what is freed, so a repeated call maps no memory. The driver takes that back if the program needs it.
static int create_pool(Context *context) {
  const PoolProperties properties = {
      .allocation_type = PINNED, .location_type = ON_A_DEVICE, .device = context->device};
  uint64_t everything = UINT64_MAX;
  void *pool = NULL;
  int result = driver.cuMemPoolCreate(&pool, &properties);
  if (!result) result = driver.cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, &everything);
  if (!result) context->pool = pool;
  return result;
}

static int take_from_the_pool(Workspace *workspace, i64 bytes) {
  Context *context = workspace->context;
  int result = 0;
  if (!context->pool) {
    lock(WORKSPACE_LOCK);
    if (!context->pool) result = create_pool(context);
    unlock(WORKSPACE_LOCK);
  }
  if (context->graph_buffers) free_orphans(context, workspace->stream);
  return result ? result
                : driver.cuMemAllocFromPoolAsync(&workspace->address, (size_t)bytes, context->pool, workspace->stream);
}

Status take_workspace(Workspace *workspace, i64 bytes) {
  workspace->address = 0;
  workspace->buffer = NULL;
  if (!bytes) return APE_STATUS_SUCCESS;
  if (!workspace->context->card.has_memory_pools)
    return fail(APE_STATUS_UNAVAILABLE, "The %s has no memory pools, from which ape takes its workspace. Call cuBLAS.",
                workspace->context->card.name);
  return driver_status(workspace->is_captured ? make_room_and_take(workspace, bytes)
                                              : take_from_the_pool(workspace, bytes));
}

Status give_back_workspace(Workspace *workspace) {
  if (workspace->buffer) workspace->buffer->is_in_use = false;
  if (workspace->buffer || !workspace->address) return APE_STATUS_SUCCESS;
  return driver_status(driver.cuMemFreeAsync(workspace->address, workspace->stream));
}

// Only the current context is sure to be alive.
void ape_release_workspace(void) {
  const Context *context = known_current_context();
  if (!context || !context->pool) return;
  const int mode = relax_capture();
  driver.cuMemPoolTrimTo(context->pool, 0);
  restore_capture(mode);
}
