// How the pack kernels walk an operand of any stride.
//
// One block, or a cluster, owns a strip of rows over all of k. It goes over the strip twice: once to find each row's
// range, and again, backwards and so from registers or cache, to write the pieces. Four threads share a line, each
// making 16 bytes of every piece.
#pragma once
#include "common/packed_operands.cuh"
#include STRINGIZE(HOOKS/pack_hooks.cuh)

constexpr int THREADS = 256;
constexpr int MAX_STRIP = THREADS / 4;

// Strips, clusters and steps are powers of two.
DEVICE u32 quotient(u32 x, u32 power_of_two) { return x >> 31 - __clz(power_of_two); }

template <class Element, int VALUES> struct Strip : StripRow {
  const Operand &x;
  int matrix;
  int own;  // this thread's row within the strip
  int row;
  int first_line;
  int line_step;
  bool vectorised;

  DEVICE Strip(const Call &call, const Args &args, const Operand &operand, u32 index) : StripRow(args), x(operand) {
    const u32 height = x.strip, cluster_size = x.cluster_size, per_matrix = quotient(x.padded_rows, height);
    matrix = index / per_matrix;
    own = threadIdx.x / 4 & height - 1;
    row = index % per_matrix * height + own;
    first_line = quotient((blockIdx.x & cluster_size - 1) * MAX_STRIP + threadIdx.x / 4, height);
    line_step = quotient(cluster_size * MAX_STRIP, height);
    locate(call, args, x, matrix, row);
    vectorised = x.strides.column == sizeof(Element) && (u64)source % 16 == 0;
  }

  // Whether this thread writes its row's record.
  DEVICE bool is_recorder() const { return first_line == 0 && threadIdx.x % 4 == 0; }

  DEVICE int first_k(int line) const { return (line * 4 + threadIdx.x % 4) * VALUES; }

  // Values past the end of the row are zero.
  DEVICE void load(Element (&values)[VALUES], int line) const {
    const int k = first_k(line);
    if (is_scattered()) return load_scattered(values, k);
    const char *from = source + k * x.strides.column;
    if (vectorised && k + VALUES <= length) {
      if (sizeof(values) == 8) {
        const uint2 vector = *(const uint2 *)from;
        memcpy(values, &vector, 8);
      }
      UNROLLED for (int i = 0; i < (int)sizeof(values) / 16; ++i) {
        const uint4 vector = ((const uint4 *)from)[i];
        memcpy((char *)values + 16 * i, &vector, 16);
      }
    } else {
      UNROLLED for (int i = 0; i < VALUES; ++i, from += x.strides.column) {
        values[i] = i < length - k ? *(const Element *)from : 0;
      }
    }
  }

  // Calls visit(values, line) on this thread's lines, with the loads of AHEAD lines in flight.
  template <int AHEAD, class Visit> DEVICE void for_each_line(bool backwards, Visit visit) const {
    const int count = quotient(lines - first_line + line_step - 1, line_step),
              step = backwards ? -line_step : line_step;
    int line = backwards ? first_line + (count - 1) * line_step : first_line;
    ROLLED for (int done = 0; done < count; done += AHEAD, line += AHEAD * step) {
      Element values[AHEAD][VALUES] = {};
      UNROLLED for (int i = 0; i < AHEAD; ++i) {
        if (done + i < count) load(values[i], line + i * step);
      }
      UNROLLED for (int i = 0; i < AHEAD; ++i) {
        if (done + i < count) visit(values[i], line + i * step);
      }
    }
  }

  // Calls scan(values) on this thread's lines, then between(), and then cut(values, line) on each. The last HELD lines
  // stay in registers, and only the others are read again.
  template <int HELD, class Scan, class Between, class Cut>
  DEVICE void read_twice(Scan scan, Between between, Cut cut) const {
    const int count = quotient(lines - first_line + line_step - 1, line_step);
    Element values[HELD][VALUES];
    const auto load_from = [&](int first) {
      UNROLLED for (int i = 0; i < HELD; ++i) {
        UNROLLED for (Element &value : values[i])
          value = 0;
        if (first + i >= 0) load(values[i], first_line + (first + i) * line_step);
      }
    };
    int first = (count - 1) % HELD + 1 - HELD;
    ROLLED for (;; first += HELD) {
      load_from(first);
      UNROLLED for (int i = 0; i < HELD; ++i)
        scan(values[i]);
      if (first + HELD >= count) break;
    }
    between();
    ROLLED for (;; load_from(first -= HELD)) {
      UNROLLED for (int i = 0; i < HELD; ++i) {
        if (first + i >= 0) cut(values[i], first_line + (first + i) * line_step);
      }
      if (first <= 0) break;
    }
  }

  // How many of this thread's values in a line are not padding. May be negative, or over VALUES.
  DEVICE int valid(int line) const { return length - first_k(line); }

  // Where this thread's 16 bytes of piece 0 of line 0 go.
  DEVICE char *target(const Call &call, const Args &args) const {
    const int chunk = threadIdx.x % 4 ^ (args.swizzle ? row / 2 % 4 : 0);
    return pieces_of(call, x, matrix) + row * x.row_bytes + 16 * chunk;
  }

  DEVICE void sync_cluster() const {
#if __CUDA_ARCH__ >= 900
    if (x.cluster_size > 1) return cluster_sync();
#endif
    __syncthreads();
  }

  // Combines `value` over the warp's lanes that share a row. Returns whether this lane speaks for them.
  template <class T, class Combine> DEVICE bool combine_in_warp(T &value, Combine combine) const {
    const u32 row_bits = 4 * ((u32)x.strip - 1);
    UNROLLED for (int bit = 1; bit < 32; bit *= 2) {
      if (!(bit & row_bits)) value = combine(value, __shfl_xor_sync(ALL_LANES, value, bit));
    }
    return (threadIdx.x % 32 & ~row_bits) == 0;
  }

  // Combines a shared variable over the cluster's blocks.
  template <class T, class Combine> DEVICE T combine_in_cluster(const T &variable, Combine combine) const {
#if __CUDA_ARCH__ >= 900
    if (x.cluster_size > 1) {
      const auto in_member = [&](int member) { return load_from_block(variable, member); };
      T total = in_member(0);
      _Pragma("unroll 4") for (int member = 1; member < (int)x.cluster_size; ++member) total =
          combine(total, in_member(member));
      return total;
    }
#endif
    return variable;
  }
};

// Calls visit(strip) on this block's strips. The grid's second axis chooses the operand.
template <class Element, int VALUES, class Visit>
DEVICE void for_each_strip(const Call &call, const Args &args, Visit visit) {
  const Operand &x = blockIdx.y ? args.b : args.a;
  const u32 cluster_size = x.cluster_size, count = x.matrices * quotient(x.padded_rows, x.strip);
  ROLLED for (u32 index = quotient(blockIdx.x, cluster_size); index < count;
              index += quotient(gridDim.x, cluster_size)) {
    visit(Strip<Element, VALUES>(call, args, x, index));
  }
}
