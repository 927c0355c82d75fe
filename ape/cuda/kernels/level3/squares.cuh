// A pass over a matrix in squares, by way of shared memory, so that each array is read or written along its own order.
#pragma once
#include "common/arguments.cuh"
#include "common/numbers.cuh"

constexpr int SIDE = 32;
constexpr int THREADS = 128;
constexpr int TURNS = SIDE * SIDE / THREADS;

// A thread's entries of a square, one in each turn. Neighbouring threads go `down` a column, or else along a row.
struct Walk {
  int2 first, step;

  DEVICE explicit Walk(bool down) {
    const int inner = threadIdx.x % SIDE, outer = threadIdx.x / SIDE, gap = THREADS / SIDE;
    first = down ? make_int2(inner, outer) : make_int2(outer, inner);
    step = down ? make_int2(0, gap) : make_int2(gap, 0);
  }

  DEVICE int2 operator[](int turn) const { return {first.x + turn * step.x, first.y + turn * step.y}; }

  // Returns one bit for each turn: whether it `wants` that entry. If the square `is_whole`, it wants them all.
  template <class Wants> DEVICE u32 where(bool is_whole, Wants wants) const {
    u32 bits = is_whole ? ~0u : 0;
    ROLLED for (int turn = 0; turn < TURNS && !is_whole; ++turn)
      bits |= wants((*this)[turn]) << turn;
    return bits;
  }
};

// Where a walk finds its entries in an array, if the square starts at this row and column.
struct Entries {
  char *first;
  i64 step;

  DEVICE Entries(const char *array, i64 row_bytes, i64 column_bytes, i64 top, i64 left, Walk walk)
      : first((char *)array + (top + walk.first.x) * row_bytes + (left + walk.first.y) * column_bytes),
        step(walk.step.x * row_bytes + walk.step.y * column_bytes) {}

  DEVICE char *operator[](int turn) const { return first + turn * step; }
};

// Values are moved in their own type, since converting them would take longer than that.
struct Number {
  REAL parts[PARTS];

  DEVICE double2 wide() const { return load((const char *)parts); }
};

// Loads the entries of the turns that have a bit, all in flight together. The others are 0.
DEVICE void gather(Number (&values)[TURNS], Entries entries, u32 turns) {
  UNROLLED for (int turn = 0; turn < TURNS; ++turn)
    values[turn] = turns >> turn & 1 ? *(Number *)entries[turn] : Number{};
}

struct Square {
  Number cells[SIDE * (SIDE + 1)];

  DEVICE Number &at(Walk walk, int turn) {
    return cells[walk.first.x * (SIDE + 1) + walk.first.y + turn * (walk.step.x * (SIDE + 1) + walk.step.y)];
  }

  DEVICE void fill(Walk walk, Entries entries, u32 turns, bool conjugates = false) {
    if (!turns) return;
    Number values[TURNS];
    gather(values, entries, turns);
    UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
      if (PARTS == 2 && conjugates) values[turn].parts[PARTS - 1] = -values[turn].parts[PARTS - 1];
      if (turns >> turn & 1) at(walk, turn) = values[turn];
    }
  }
};
