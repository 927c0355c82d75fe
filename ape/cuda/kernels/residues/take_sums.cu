// What follows each of cuBLAS's products of pieces: its 32-bit sums become a plane of residues, or certify a part.
//
// Grid        One thread for each Word of four entries.
// Piece       `args.piece` is the plane to fill, or at level 1 the part of the result to certify.
// Parameters  Those of residues.cuh.
#include "residues/certificate.cuh"

extern "C" __global__ void __launch_bounds__(256) take_sums(KERNEL_ARGUMENTS) {
  const Word word(args, blockIdx.x);
  grid_dependency_wait();
  if (is_left_out(args, word.row, word.column)) return;
  if (args.level ? needs_no_bounds(call, args) : is_abandoned(call, args)) return;
  int sums[4];
  UNROLLED for (int h = 0; h < 2; ++h)
    *(int2 *)(sums + 2 * h) = *(const int2 *)in_plane<int>(call, args, 0, word.matrix, word.row + 8 * h, word.column);

  if (args.level) {
    const RowScans *a = scans_of<RowScans>(call, args.a, word.matrix) + word.row;
    const RowScans *b = scans_of<RowScans>(call, args.b, word.matrix) + word.column;
    const bool width = args.starts_wide;
    u32 failed = 0;
    UNROLLED for (int at = 0; at < 4; ++at) {
      failed |= !is_certified(args, a[at / 2 * 8].by_width[width], b[at % 2].by_width[width], args.piece,
                              __int_as_float(sums[at]), !args.is_partial)
                << at;
    }
    return record_failures(call, args, word.matrix, args.piece, failed,
                           [&](int at) { return make_int2(word.row + at / 2 * 8, word.column + at % 2); });
  }
  const Reducer reduce(args.piece);
  u32 &target = word.in_plane(call, args, args.piece);
  const u32 earlier = args.continues ? target : 0;
  u32 bytes[4];
  UNROLLED for (int at = 0; at < 4; ++at)
    bytes[at] = reduce(sums[at] + (signed char)(earlier >> 8 * at));
  target = low_bytes(bytes);
}
