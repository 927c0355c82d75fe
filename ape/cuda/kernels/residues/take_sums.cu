// What follows each of cuBLAS's products of pieces: its 32-bit sums become a plane of residues, or certify a part.
//
// Grid        One thread for each Word of four entries.
// Piece       Under PLANES, `args.piece` is the plane to fill. From there on, it is the part of the result to certify.
// Parameters  Those of residues.cuh.
#include "residues/residues.cuh"

extern "C" __global__ void __launch_bounds__(256) take_sums(KERNEL_ARGUMENTS) {
  const Word word(args, blockIdx.x);
  grid_dependency_wait();
  if (is_left_out(args, word.row, word.column)) return;
  int sums[4];
  UNROLLED for (int h = 0; h < 2; ++h)
    *(int2 *)(sums + 2 * h) = *(const int2 *)in_plane<int>(call, args, 0, word.matrix, word.row + 8 * h, word.column);

  if (args.piece >= PLANES) {
    const RowScan *a = scans_of<RowScan>(call, args.a, word.matrix) + word.row;
    const RowScan *b = scans_of<RowScan>(call, args.b, word.matrix) + word.column;
    UNROLLED for (int at = 0; at < 4; ++at) {
      if (!is_certified(args, a[at / 2 * 8], b[at % 2], args.piece - PLANES, sums[at]))
        has_failed(call, args, 1, word.matrix, word.row, word.column) = 1;
    }
    return;
  }
  const Reducer reduce(args.piece);
  u32 &target = word.in_plane(call, args, args.piece);
  const u32 earlier = args.continues ? target : 0;
  u32 bytes[4];
  UNROLLED for (int at = 0; at < 4; ++at)
    bytes[at] = reduce(sums[at] + (signed char)(earlier >> 8 * at));
  target = low_bytes(bytes);
}
