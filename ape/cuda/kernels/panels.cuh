// A warp's own pipeline of FP32 panels, 16 rows by 32 of k, from an operand of any stride to registers.
//
// Copies are asynchronous, and fill what lies outside the operand with zeros. A panel keeps the operand's orientation
// in shared memory, swizzled so that both ways of reading it are free of bank conflicts. Either way, lane 4g + t gets
// rows 2g and 2g + 1.
#pragma once
#include "layout.cuh"

constexpr int PANEL_ROWS = 16;
constexpr int PANEL_K = 32;
constexpr int PANEL_BYTES = PANEL_ROWS * PANEL_K * 4;

// DOWN: neighbouring rows are adjacent, rather than neighbouring k. UNIT: floats in one copy.
template <bool DOWN_, int UNIT_> struct Access {
  static constexpr bool DOWN = DOWN_;
  static constexpr int UNIT = UNIT_;
};

// The rows of one matrix from some row on, and a slice of k.
struct Rows {
  const char *first;
  i64 row_bytes;
  i64 k_bytes;
  int count;
  int k;

  // Calls visit(access) with the best way to copy them.
  template <class Visit> DEVICE void with_access(Visit visit) const {
    const bool down = llabs(row_bytes) < llabs(k_bytes);
    const bool vectors = (down ? row_bytes : k_bytes) == 4 && ((u64)first | (down ? k_bytes : row_bytes)) % 16 == 0;
    if (down) {
      vectors ? visit(Access<true, 4>()) : visit(Access<true, 1>());
    } else {
      vectors ? visit(Access<false, 4>()) : visit(Access<false, 1>());
    }
  }
};

template <bool DOWN> DEVICE u32 place_in_panel(u32 row, u32 k) {
  if (DOWN) return (k * 64 + row * 4) ^ (k / 4 % 4 ^ k / 2 % 2) << 5;
  return (row * 128 + k * 4) ^ (row / 2 % 2 * 4 + row / 4) << 4;
}

// `address ^ place`, for a constant place whose bits above the swizzle are clear in the address. Those then become
// the instruction's own offset. Panels start at multiples of 128 bytes.
DEVICE u32 moved(u32 address, u32 place) { return (address ^ place % 128) + place / 128 * 128; }

// Copies `bytes`, and fills the rest of UNIT floats with zeros.
template <int UNIT> DEVICE void copy_async(u32 to, const char *from, int bytes) {
  if (UNIT == 4) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  }
}

// The panel at (row, k). The tests of its edges cost more than its copies, so only a panel at an edge makes them.
template <class A> DEVICE void copy_panel(A, u32 panel, const Rows &rows, int row, int k) {
  constexpr int LANES = (A::DOWN ? PANEL_ROWS : PANEL_K) / A::UNIT, STEP = 32 / LANES, OUTER = A::DOWN ? PANEL_K : PANEL_ROWS;
  const int inner = threadIdx.x % LANES * A::UNIT, outer = threadIdx.x % 32 / LANES;
  const int own_row = A::DOWN ? inner : outer, own_k = A::DOWN ? outer : inner;
  const char *from = rows.first + (own_row * rows.row_bytes + own_k * rows.k_bytes) + row * rows.row_bytes + k * rows.k_bytes;
  const i64 step = STEP * (A::DOWN ? rows.k_bytes : rows.row_bytes);
  // The swizzle is linear over exclusive-or, and a lane's own index shares no bit with the loop's.
  const u32 own = panel + place_in_panel<A::DOWN>(own_row, own_k);
  const auto target = [&](int i) { return moved(own, A::DOWN ? place_in_panel<true>(0, i) : place_in_panel<false>(i, 0)); };
  if (row + PANEL_ROWS <= rows.count && k + PANEL_K <= rows.k) {
    UNROLLED for (int i = 0; i < OUTER; i += STEP, from += step) copy_async<A::UNIT>(target(i), from, 4 * A::UNIT);
  } else {
    const int rows_left = rows.count - row - own_row, k_left = rows.k - k - own_k;
    const int bytes = 4 * max(0, min(A::DOWN ? rows_left : k_left, A::UNIT)), outer_left = A::DOWN ? k_left : rows_left;
    UNROLLED for (int i = 0; i < OUTER; i += STEP, from += step) copy_async<A::UNIT>(target(i), from, i < outer_left ? bytes : 0);
  }
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the warp's last PENDING groups.
template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncwarp();
}

DEVICE void load_pair(float (&pair)[2], u32 address) {
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair[0]), "=f"(pair[1]) : "r"(address) : "memory");
}

// values[j][h] is row 2g + h at k = 4j + t, which is what the tensor cores want in registers.
template <bool DOWN> DEVICE void read_spread(float (&values)[8][2], u32 panel) {
  const u32 lane = threadIdx.x % 32;
  if (DOWN) {
    const u32 own = panel + place_in_panel<true>(lane / 4 * 2, lane % 4);
    UNROLLED for (int j = 0; j < 8; ++j) load_pair(values[j], moved(own, place_in_panel<true>(0, 4 * j)));
  } else {
    const u32 own = panel + place_in_panel<false>(lane % 8 * 2 + lane / 8 % 2, lane / 16 * 4);
    UNROLLED for (int j = 0; j < 8; j += 2) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values[j][0]), "=f"(values[j][1]), "=f"(values[j + 1][0]), "=f"(values[j + 1][1])
                   : "r"(moved(own, place_in_panel<false>(0, 4 * j))) : "memory");
    }
  }
}

// values[j][h] is row 2g + h at k = 16 * (j / 4) + 4t + j % 4: whole runs of 16 bytes.
template <bool DOWN> DEVICE void read_runs(float (&values)[8][2], u32 panel) {
  const u32 own = panel + place_in_panel<DOWN>(threadIdx.x % 32 / 4 * 2, threadIdx.x % 4 * 4);
  if (DOWN) {
    UNROLLED for (int j = 0; j < 8; ++j) load_pair(values[j], moved(own, place_in_panel<true>(0, j / 4 * 16 + j % 4)));
  } else {
    UNROLLED for (int run = 0; run < 4; ++run) {
      const int j = run / 2 * 4, h = run % 2;
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values[j][h]), "=f"(values[j + 1][h]), "=f"(values[j + 2][h]), "=f"(values[j + 3][h])
                   : "r"(moved(own, place_in_panel<false>(h, 4 * j))) : "memory");
    }
  }
}
