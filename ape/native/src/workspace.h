// The workspace of the calls that come from C. Python's own calls take theirs from the framework.
#pragma once

#include "context.h"

typedef struct {
  Context *context;
  Stream stream;
  bool is_captured;
  i64 graph_limit;  // on the bytes that all graphs together hold, or 0 for none
  Address address;
  struct GraphBuffer *buffer;
} Workspace;

// Set `address`, for work that is queued on the stream before the workspace is given back.
Status take_workspace(Workspace *workspace, i64 bytes);
Status give_back_workspace(Workspace *workspace);

// Give the driver back what the current context's pool holds and no call is using.
SHARED void ape_release_workspace(void);
