// Bringing one step of an FP32 operand of any stride to a slot of shared memory, and from there to registers.
//
// Lines      A slot keeps the operand's orientation: a line for each row, or for each k if the operand runs down. The
//            lines' padding keeps both ways of reading free of bank conflicts.
// Alignment  A contiguous line is copied in aligned vectors, wherever it starts, and so lies up to 12 bytes into its
//            place. Single values would pass through L1, which is too small to hold enough of them in flight.
// Edges      Copies are asynchronous, and fill what lies past the operand with zeros.
#pragma once
#include "common/rows.cuh"

constexpr int LOADERS = 128;  // threads that copy a slot together

template <int ROWS, int STEP_K> struct alignas(128) Slot {
  static constexpr int ROW_PITCH = 4 * STEP_K + 16, K_PITCH = 4 * ROWS + 32;
  char bytes[ROWS * ROW_PITCH > STEP_K *K_PITCH ? ROWS * ROW_PITCH : STEP_K * K_PITCH];

  template <bool DOWN> DEVICE void fill_as(const Rows &rows, int k) {
    constexpr int LINES = DOWN ? STEP_K : ROWS, LENGTH = DOWN ? ROWS : STEP_K, PITCH = DOWN ? K_PITCH : ROW_PITCH;
    constexpr int VECTORS = LENGTH / 4,
                  LANES = VECTORS <= 4    ? 4
                          : VECTORS <= 8  ? 8
                          : VECTORS <= 16 ? 16
                                          : 32,
                  GAP = LOADERS / LANES;
    const char *first = rows.first + k * rows.k_bytes;
    const i64 stride = DOWN ? rows.k_bytes : rows.row_bytes;
    const int lines = DOWN ? rows.k - k : rows.count, length = min(DOWN ? rows.count : rows.k - k, LENGTH);
    const u32 slot = shared_address(bytes), thread = threadIdx.x % LOADERS;
    if (!rows.is_contiguous()) {
      _Pragma("unroll 4") for (u32 index = thread; index < LINES * LENGTH; index += LOADERS) {
        const int line = index / LENGTH, at = index % LENGTH;
        copy_async<4>(slot + line * PITCH + 4 * at, first + line * stride + at * (DOWN ? rows.row_bytes : rows.k_bytes),
                      line < lines && at < length ? 4 : 0);
      }
      return;
    }
    // A thread's lines are a multiple of four apart, so they all start equally far into a vector.
    const auto copy = [&](int line, int vector, int count, bool is_whole) {
      const char *start = first + line * stride, *from = start - (u64)start % 16 + 16 * vector;
      const int size = max(min(4 * length + int((u64)start % 16) - 16 * vector, 16), 0);
      UNROLLED for (int i = 0; i < count; ++i, from += GAP * stride) {
        copy_async<16>(slot + (line + i * GAP) * PITCH + 16 * vector, from,
                       is_whole                 ? 16
                       : i * GAP < lines - line ? size
                                                : 0);
      }
    };
    if (thread % LANES < VECTORS) {  // the tests of the edges cost more than the copies
      lines >= LINES &&length == LENGTH ? copy(thread / LANES, thread % LANES, LINES / GAP, true)
                                        : copy(thread / LANES, thread % LANES, LINES / GAP, false);
    }
    if (((u64)first | stride) % 16 && thread < LINES) copy(thread, VECTORS, 1, false);
  }

  // Starts this thread's share of the copies of the step from k on.
  DEVICE void fill(const Rows &rows, int k) { rows.is_down() ? fill_as<true>(rows, k) : fill_as<false>(rows, k); }

  // Where lane 4g + t finds its values: those of rows g and g + 8 of a fragment of 16, at k = 4j + t.
  struct Reader {
    bool is_down;
    u32 own;

    DEVICE explicit Reader(const Rows &rows) : is_down(rows.is_down()) {
      const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
      const u32 shift =
          rows.is_contiguous() ? (u64)(rows.first + (is_down ? t * rows.k_bytes : g * rows.row_bytes)) % 16 : 0;
      own = shift + (is_down ? t * K_PITCH + 4 * g : g * ROW_PITCH + 4 * t);
    }

    // values[h][j] is row g + 8h of the fragment, at k = 4j + t.
    DEVICE void read(float (&values)[2][STEP_K / 4], const Slot &slot, int fragment) const {
      const auto read_as = [&](int row_pitch, int k_pitch) {
        const u32 from = shared_address(slot.bytes) + own + 16 * fragment * row_pitch;
        UNROLLED for (int i = 0; i < STEP_K / 2; ++i)
          values[i % 2][i / 2] = __uint_as_float(load_shared(from + i % 2 * 8 * row_pitch + i / 2 * 4 * k_pitch));
      };
      is_down ? read_as(4, K_PITCH) : read_as(ROW_PITCH, 4);
    }

    // Row g + 8h of the slot, at k = 4j + t.
    template <bool DOWN> DEVICE float at(const Slot &slot, int h, int j) const {
      return __uint_as_float(load_shared(shared_address(slot.bytes) + own + h * (DOWN ? 32 : 8 * ROW_PITCH) +
                                         j * (DOWN ? 4 * K_PITCH : 16)));
    }
  };
};
