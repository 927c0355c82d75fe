// Copy a batch of matrices, each at an address of its own, to one dense array or back, as 32-bit words.
//
// Input  `a` is the array of addresses, and `out` the dense array, whose matrices are m rows of n words.
// Work   The grid's second axis takes the matrices.
#include "common/arguments.cuh"

extern "C" __global__ void __launch_bounds__(256) copy_by_pointers(KERNEL_ARGUMENTS) {
  const u32 n = args.n, words = args.m * n;
  grid_dependency_wait();
  for (i64 matrix = blockIdx.y; matrix < args.matrices; matrix += gridDim.y) {
    char *own = ((char *const *)call.a)[matrix];
    u32 *dense = (u32 *)call.out + matrix * words;
    for (u32 at = blockIdx.x * 256 + threadIdx.x; at < words; at += gridDim.x * 256) {
      u32 *word = (u32 *)(own + at / n * args.row_bytes) + at % n;
      if (args.scatters)
        *word = dense[at];
      else
        dense[at] = *word;
    }
  }
}
