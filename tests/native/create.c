// Print what apeCreate returns, with whichever driver it finds.
#include <stdio.h>

#include "ape.h"

int main(void) {
  apeHandle_t handle = (apeHandle_t)&handle;
  const apeStatus_t status = apeCreate(&handle);
  printf("%d %s\n", (int)status, apeGetLastError());
  return status ? handle != NULL : (int)apeDestroy(handle);
}
