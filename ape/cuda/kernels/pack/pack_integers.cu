// Scan both integer operands, of any width, and cut them into signed 8-bit digits.
//
// Input   A and B as the caller holds them. strips.cuh has the walk, and the grid's second axis chooses the operand.
// Digits  A row's least value is subtracted, which leaves as many bytes as its range needs. Flipping the top bit of
//         each of those makes it a signed digit. The pieces above them, and the padding, are zero.
// Output  For each row, an IntegerScan and its pieces; and in the PieceCounts, the most pieces that any row needs.
// WIDE    Whether elements may have over two bytes, which takes more registers.
#include "common/elements.cuh"
#include "common/piece_counts.cuh"
#include "pack/strips.cuh"

constexpr int VALUES = 16;

struct Totals {
  u64 least;
  u64 most;
  u64 sum[2];  // of the low and of the high 32 bits
};

// One byte of each of four values.
template <class Word> DEVICE u32 gather_bytes(const Word *values, int byte) {
  const auto half = [&](int i) { return u32(values[i] >> byte / 4 * 32); };
  const u32 pair = byte % 4 * 0x11 + 0x40;
  return __byte_perm(__byte_perm(half(0), half(1), pair), __byte_perm(half(2), half(3), pair), 0x5410);
}

// Element is unsigned, and Word is a register type that holds it.
template <class Element, class Word>
DEVICE void pack_strip(const Call &call, const Args &args, const Strip<Element, VALUES> &strip, Totals &totals) {
  constexpr int PIECES = sizeof(Element), AHEAD = PIECES > 2 ? 1 : 2;
  const auto smaller = [](Word x, Word y) { return min(x, y); };
  const auto larger = [](Word x, Word y) { return max(x, y); };
  const auto plus = [](u64 x, u64 y) { return x + y; };
  const Word sign = (Word)is_signed(strip.x.type) << 8 * PIECES - 1;  // flipping it keeps order, and drops the sign

  Word least = 0, most = (Element)~0ull;
  if (args.narrows) {
    least = most;
    most = 0;
    strip.template for_each_line<AHEAD>(false, [&](Element(&values)[VALUES], int line) {
      UNROLLED for (int i = 0; i < VALUES; ++i) {
        if (i >= strip.valid(line)) continue;
        least = min(least, values[i] ^ sign);
        most = max(most, values[i] ^ sign);
      }
    });
    strip.combine_in_warp(least, smaller);
    if (strip.combine_in_warp(most, larger)) {
      atomicMin(&totals.least, (u64)least);
      atomicMax(&totals.most, (u64)most);
    }
    strip.sync_cluster();
    least = strip.combine_in_cluster(totals.least, smaller);
    most = strip.combine_in_cluster(totals.most, larger);
  }
  const int width = most > least ? (71 - __clzll(most - least)) / 8 : 1;
  const Word centre = 0x8080808080808080 >> 64 - 8 * width;

  u64 sum[2] = {};
  char *target = strip.target(call, args);
  strip.template for_each_line<1>(true, [&](Element(&values)[VALUES], int line) {
    Word digits[VALUES];
    UNROLLED for (int i = 0; i < VALUES; ++i) {
      const Word above = i < strip.valid(line) ? (values[i] ^ sign) - least : centre;
      sum[0] += (u32)above;
      sum[1] += (u64)above >> 32;
      digits[i] = above ^ centre;
    }
    char *to = target + line * strip.x.line_bytes;
    UNROLLED for (int piece = 0; piece < PIECES; ++piece, to += strip.x.piece_bytes) {
      u32 words[4];
      UNROLLED for (int i = 0; i < 4; ++i)
        words[i] = gather_bytes(digits + 4 * i, piece);
      *(uint4 *)to = {words[0], words[1], words[2], words[3]};
    }
  });
  UNROLLED for (int half = 0; half < (PIECES == 8 ? 2 : 1); ++half) {
    if (strip.combine_in_warp(sum[half], plus)) atomicAdd(&totals.sum[half], sum[half]);
  }
  strip.sync_cluster();

  if (strip.is_recorder()) {
    const auto wide = [](u64 x) { return Wide<2>::of(x, false); };
    IntegerScan scan;
    scan.offset = Wide<2>::of(extended(least ^ sign, strip.x.type), is_signed(strip.x.type)) + wide(centre);
    scan.sum = wide(strip.combine_in_cluster(totals.sum[0], plus)) +
               wide(strip.combine_in_cluster(totals.sum[1], plus)) * wide(1ull << 32) +
               wide(centre) * Wide<2>::of(-args.lines * LINE_BYTES);
    scans_of<IntegerScan>(call, strip.x, strip.matrix)[strip.row] = scan;
    u32 &pieces = blockIdx.y ? piece_counts_of(call, args).b_pieces : piece_counts_of(call, args).a_pieces;
    if (*(volatile u32 *)&pieces < width) atomicMax(&pieces, width);
  }
  strip.sync_cluster();  // the recorder has read the other blocks' totals
}

template <class Element, class Word> DEVICE void pack_as(const Call &call, const Args &args, Totals *totals) {
  for_each_strip<Element, VALUES>(call, args, [&](const Strip<Element, VALUES> &strip) {
    if (threadIdx.x < MAX_STRIP) totals[threadIdx.x] = {(Word)~0ull};
    __syncthreads();
    pack_strip<Element, Word>(call, args, strip, totals[strip.own]);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, WIDE ? 2 : 3) pack_integers(KERNEL_ARGUMENTS) {
  __shared__ Totals totals[MAX_STRIP];
  grid_dependency_wait();
  switch (bytes_of(blockIdx.y ? args.b.type : args.a.type)) {
  case 1:
    return pack_as<unsigned char, u32>(call, args, totals);
  case 2:
    return pack_as<u16, u32>(call, args, totals);
#if WIDE
  case 4:
    return pack_as<u32, u32>(call, args, totals);
  case 8:
    return pack_as<u64, u64>(call, args, totals);
#endif
  }
}
