// A block's tile of a product of floats, summed on the FP64 tensor cores, in the order of k.
//
// Roles  Of the 2 * LOADERS threads, the first half copy the rows of A and the second those of B. All of them multiply.
//        The halves share each scheduler, so one copies before it multiplies and the other after.
#pragma once
#include "common/doubles.cuh"
#include "common/slots.cuh"

template <int A_ROWS, int B_ROWS, int STEP_K> struct Sweep {
  static constexpr int SLOTS = 3;
  using OfA = Slot<A_ROWS, STEP_K>;
  using OfB = Slot<B_ROWS, STEP_K>;
  OfA a[SLOTS];
  OfB b[SLOTS];
  Rows both[2];  // which would take registers from the sums

  // A warp's part of the tile is 32 rows of A high. It starts at this row of A and this one of B, in eights.
  struct Part {
    int row;
    int column;
    bool is_wanted;
  };

  template <bool A_DOWN, bool B_DOWN, int ACROSS>
  DEVICE void multiply(const typename OfA::Reader &of_a, const typename OfB::Reader &of_b, int slot, const Part &part,
                       double (&sums)[2][ACROSS][4]) const {
    constexpr int J = ACROSS <= 4 && STEP_K > 32 ? 2 : 1;  // gives the same bits, but takes more registers
    _Pragma("unroll 8") for (int j = 0; j < STEP_K / 4; j += J) {
      double left[2][2 * J];
      UNROLLED for (int i = 0; i < 4 * J; ++i)
        left[i / 2 % 2][i / 4 * 2 + i % 2] = of_a.template at<A_DOWN>(a[slot], part.row + i % 4, j + i / 4);
      UNROLLED for (int q = 0; q < ACROSS; ++q) {
        double right[J];
        UNROLLED for (int i = 0; i < J; ++i)
          right[i] = of_b.template at<B_DOWN>(b[slot], part.column + q, j + i);
        UNROLLED for (int p = 0; p < 2; ++p)
          multiply_add(sums[p][q], left[p], right);
      }
    }
  }

  // sums[p][q] is a fragment of 16 x 8. sync() is a barrier for all the threads.
  template <int ACROSS, class Sync>
  DEVICE void run(const Rows &left, const Rows &right, const Part &part, double (&sums)[2][ACROSS][4], Sync sync) {
    const typename OfA::Reader of_a(left);
    const typename OfB::Reader of_b(right);
    const int steps = ceil_div(left.k, STEP_K);
    if (threadIdx.x < 2) both[threadIdx.x] = threadIdx.x ? right : left;
    ROLLED for (int step = 1 - SLOTS; step < steps; ++step) {
      await_copy_groups<SLOTS - 2>();
      sync();
      const int next = step + SLOTS - 1, vacant = (u32)next % SLOTS, slot = (u32)step % SLOTS;
      if (threadIdx.x < LOADERS && next < steps) a[vacant].fill(Rows(both[0]), next * STEP_K);
      if (step >= 0 && part.is_wanted) {
        if (of_a.is_down) {
          of_b.is_down ? multiply<true, true>(of_a, of_b, slot, part, sums)
                       : multiply<true, false>(of_a, of_b, slot, part, sums);
        } else {
          of_b.is_down ? multiply<false, true>(of_a, of_b, slot, part, sums)
                       : multiply<false, false>(of_a, of_b, slot, part, sums);
        }
      }
      if (threadIdx.x >= LOADERS && next < steps) b[vacant].fill(Rows(both[1]), next * STEP_K);
      end_copy_group();
    }
    sync();
  }
};
