// A warp's own pipeline of FP32 fragments, 16 rows by 32 of k, from an operand of any stride to registers.
//
// Copies are asynchronous, and fill what lies outside the operand with zeros. A fragment keeps the operand's
// orientation in shared memory, swizzled so that both ways of reading it are free of bank conflicts. Either way, lane
// 4g + t gets rows 2g and 2g + 1.
#pragma once
#include "common/rows.cuh"

constexpr int FRAGMENT_K = 32;
constexpr int FRAGMENT_BYTES = FRAGMENT_ROWS * FRAGMENT_K * 4;

// DOWN: neighbouring rows are adjacent, rather than neighbouring k. UNIT: floats in one copy.
template <bool DOWN_, int UNIT_> struct Access {
  static constexpr bool DOWN = DOWN_;
  static constexpr int UNIT = UNIT_;
};

// Calls visit(access) with the best way to copy these rows.
template <class Visit> DEVICE void with_access(const Rows &rows, Visit visit) {
  const bool vectors =
      rows.is_contiguous() && ((u64)rows.first | (rows.is_down() ? rows.k_bytes : rows.row_bytes)) % 16 == 0;
  if (rows.is_down()) {
    vectors ? visit(Access<true, 4>()) : visit(Access<true, 1>());
  } else {
    vectors ? visit(Access<false, 4>()) : visit(Access<false, 1>());
  }
}

template <bool DOWN> DEVICE u32 place_in_fragment(u32 row, u32 k) {
  if (DOWN) return (k * 64 + row * 4) ^ (k / 4 % 4 ^ k / 2 % 2) << 5;
  return (row * 128 + k * 4) ^ (row / 2 % 2 * 4 + row / 4) << 4;
}

// `address ^ place`, for a constant place whose bits above the swizzle are clear in the address. Those then become
// the instruction's own offset. Fragments start at multiples of 128 bytes.
DEVICE u32 moved(u32 address, u32 place) { return (address ^ place % 128) + place / 128 * 128; }

// Copies the fragments of 16 rows, from some k on, `k_step` apart.
template <class A> struct Feed {
  static constexpr int LANES = (A::DOWN ? FRAGMENT_ROWS : FRAGMENT_K) / A::UNIT;  // that share the contiguous axis
  static constexpr int STEP = 32 / LANES;
  static constexpr int OUTER = A::DOWN ? FRAGMENT_K : FRAGMENT_ROWS;

  const char *next;
  i64 outer_bytes;
  i64 fragment_bytes;
  u32 place;
  int rows_left;
  int k_left;
  int k_step;

  static DEVICE int inner() { return threadIdx.x % LANES * A::UNIT; }
  static DEVICE int outer() { return threadIdx.x % 32 / LANES; }

  DEVICE Feed(const Rows &rows, int row, int k, int step)
      : rows_left(rows.count - row), k_left(rows.k - k), k_step(step) {
    const int own_row = A::DOWN ? inner() : outer(), own_k = A::DOWN ? outer() : inner();
    const i64 k_bytes = !A::DOWN && A::UNIT == 4 ? 4 : rows.k_bytes;
    next = rows.first + (row + own_row) * rows.row_bytes + (k + own_k) * k_bytes;
    outer_bytes = STEP * (A::DOWN ? k_bytes : rows.row_bytes);
    fragment_bytes = step * k_bytes;
    place = place_in_fragment<A::DOWN>(own_row, own_k);
  }

  DEVICE void copy_to(u32 fragment) {
    // The swizzle is linear over exclusive-or, and a lane's own index shares no bit with the loop's.
    const auto target = [&](int i) {
      return moved(fragment + place, A::DOWN ? place_in_fragment<true>(0, i) : place_in_fragment<false>(i, 0));
    };
    const char *from = next;
    if (rows_left >= FRAGMENT_ROWS && k_left >= FRAGMENT_K) {  // the tests of the edges cost more than the copies
      UNROLLED for (int i = 0; i < OUTER; i += STEP, from += outer_bytes)
        copy_async<4 * A::UNIT>(target(i), from, 4 * A::UNIT);
    } else {
      const int bytes = 4 * max(0, min((A::DOWN ? rows_left : k_left) - inner(), A::UNIT));
      const int outer_left = (A::DOWN ? k_left : rows_left) - outer();
      UNROLLED for (int i = 0; i < OUTER; i += STEP, from += outer_bytes)
        copy_async<4 * A::UNIT>(target(i), from, i < outer_left ? bytes : 0);
    }
    next += fragment_bytes;
    k_left -= k_step;
  }

  // Each call makes one group of copies, which is empty once k has run out.
  DEVICE void fetch(u32 fragment) {
    if (k_left > 0) copy_to(fragment);
    end_copy_group();
  }
};

// Waits for all but the warp's last PENDING groups.
template <int PENDING> DEVICE void await_copies() {
  await_copy_groups<PENDING>();
  __syncwarp();
}

DEVICE void load_pair(float (&pair)[2], u32 address) {
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair[0]), "=f"(pair[1]) : "r"(address) : "memory");
}

// values[j][h] is row 2g + h at k = 4j + t, which is what the tensor cores want in registers.
template <bool DOWN> DEVICE void read_spread(float (&values)[8][2], u32 fragment) {
  const u32 lane = threadIdx.x % 32;
  if (DOWN) {
    const u32 own = fragment + place_in_fragment<true>(lane / 4 * 2, lane % 4);
    UNROLLED for (int j = 0; j < 8; ++j)
      load_pair(values[j], moved(own, place_in_fragment<true>(0, 4 * j)));
  } else {
    const u32 own = fragment + place_in_fragment<false>(lane % 8 * 2 + lane / 8 % 2, lane / 16 * 4);
    UNROLLED for (int j = 0; j < 8; j += 2) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values[j][0]), "=f"(values[j][1]), "=f"(values[j + 1][0]), "=f"(values[j + 1][1])
                   : "r"(moved(own, place_in_fragment<false>(0, 4 * j)))
                   : "memory");
    }
  }
}

// values[j][h] is row 2g + h at k = 16 * (j / 4) + 4t + j % 4: whole runs of 16 bytes.
template <bool DOWN> DEVICE void read_runs(float (&values)[8][2], u32 fragment) {
  const u32 own = fragment + place_in_fragment<DOWN>(threadIdx.x % 32 / 4 * 2, threadIdx.x % 4 * 4);
  if (DOWN) {
    UNROLLED for (int j = 0; j < 8; ++j)
      load_pair(values[j], moved(own, place_in_fragment<true>(0, j / 4 * 16 + j % 4)));
  } else {
    UNROLLED for (int run = 0; run < 4; ++run) {
      const int j = run / 2 * 4, h = run % 2;
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values[j][h]), "=f"(values[j + 1][h]), "=f"(values[j + 2][h]), "=f"(values[j + 3][h])
                   : "r"(moved(own, place_in_fragment<false>(h, 4 * j)))
                   : "memory");
    }
  }
}
