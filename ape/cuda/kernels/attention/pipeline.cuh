// The jobs of attend.cu, its shared memory, and the thread that fills that.
//
// A job is ROWS rows of one head, which stay, and tiles of COLUMNS columns, which stream past them. Rows are queries
// and columns are keys, except for DK and DV. Each side has a first input (Q or K) and a second (GRAD or V).
#pragma once
#include "attention/heads.cuh"
#include "hopper/hopper.cuh"

constexpr bool IS_TRANSPOSED = MAKES & (DK | DV);
constexpr bool HAS_P = MAKES & (OUT | DV);  // whether it has a sum whose weights are probabilities
constexpr bool HAS_DP = MAKES & (DQ | DK);  // whether it needs GRAD * V^T, and so keeps the rows' second input too
constexpr int ROW_INPUTS[] = {IS_TRANSPOSED ? K : Q, IS_TRANSPOSED ? V : GRAD};
constexpr int COLUMN_INPUTS[] = {IS_TRANSPOSED ? Q : K, IS_TRANSPOSED ? GRAD : V};
constexpr int ROW_SIDE = ROW_INPUTS[0];
constexpr int COLUMN_SIDE = COLUMN_INPUTS[0];
constexpr int LATE = HAS_DP ? 0 : 1;  // the columns' input that is needed longer. Their scalars come with it.
constexpr int ROW_BYTES = 4 * WIDTH;
constexpr int READERS = 8;  // warps

struct Job {
  int head;  // -1 when there are no more
  int row;
  int first_column;
  int end_column;
  int first_column_head;
  int column_heads;
  const char *mask;  // of the first head of queries
  const char *keys;  // the head's own rows of K, for DQ
  char *results[2];  // the head's: of the sum that P weighs, and of the one that dS does
  HeadScan *scan;
  const float *delta_roundings;  // the head's, for DQ
};

// A slot's `full` barrier says that it has landed, and its `empty` one that every reader has left it.
template <int COUNT> struct Barriers {
  u64 full[COUNT];
  u64 empty[COUNT];

  DEVICE void init() {
    for (int i = 0; i < COUNT; ++i) {
      barrier_init(shared_address(full + i), 1);
      barrier_init(shared_address(empty + i), READERS);
    }
  }
};

struct Shared {
  char rows[1 + HAS_DP][ROWS * ROW_BYTES];
  char first[FIRST_SLOTS][COLUMNS * ROW_BYTES];
  char second[SECOND_SLOTS][COLUMNS * ROW_BYTES];
  RowScalars scalars[LATE ? SECOND_SLOTS : FIRST_SLOTS][COLUMNS / 8];
  Barriers<1> of_rows;
  Barriers<FIRST_SLOTS> of_first;
  Barriers<SECOND_SLOTS> of_second;
  Job jobs[2];  // by the phase of the rows that they come with
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// One thread's place in a ring of slots.
template <int COUNT> struct Queue : Ring<COUNT> {
  u32 barriers;

  DEVICE Queue(Barriers<COUNT> &all) : barriers(shared_address(&all)) {}
  DEVICE u32 full() const { return barriers + 8 * this->stage; }
  DEVICE void wait_until_full() const { barrier_wait(full(), this->phase); }
  DEVICE void wait_until_empty() const { barrier_wait(full() + 8 * COUNT, this->phase ^ 1); }

  DEVICE void release() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier_arrive(full() + 8 * COUNT);
    this->advance();
  }
};

// The heads come in bands whose columns fit L2. Within a band, the jobs that are longest when causal come first.
DEVICE Job numbered_job(const Args &args, int number) {
  const int heads = IS_TRANSPOSED ? args.heads : args.heads * args.group;
  const int band = opaque(IS_TRANSPOSED ? args.band : args.band * args.group);
  const int blocks = opaque(padded_length(args, ROW_SIDE) / ROWS);
  if (number >= heads * blocks) return {-1};
  const int first = number / (band * blocks) * band;
  const int count = min(band, heads - first);
  const int within = number - first * blocks;
  const int head = first + within % count;
  const int row = (IS_TRANSPOSED ? within / count : blocks - 1 - within / count) * ROWS;
  const int columns = length_of(args, COLUMN_SIDE);
  if (IS_TRANSPOSED) return {head, row, args.is_causal ? row : 0, columns, head * (int)args.group, (int)args.group};
  return {head, row, 0, args.is_causal ? min(columns, row + ROWS) : columns, head / opaque(args.group), 1};
}

DEVICE const char *pieces(const Call &call, const Args &args, int input, int head, int row) {
  return call.workspace + args.pieces[input] + packed_row(args, input, head, row) * ROW_BYTES;
}

template <int WHICH, int COUNT>
DEVICE void load_tile(const Call &call, const Args &args, Shared &shared, Queue<COUNT> &queue, int head, int column) {
  constexpr int SCALAR_BYTES = WHICH == LATE ? sizeof(shared.scalars[0]) : 0;
  constexpr int INPUT = COLUMN_INPUTS[WHICH];
  const u32 to = shared_address((WHICH ? shared.second : shared.first)[queue.stage]);
  queue.wait_until_empty();
  barrier_expect(queue.full(), COLUMNS * ROW_BYTES + SCALAR_BYTES);
  bulk_copy(to, pieces(call, args, INPUT, head, column), COLUMNS * ROW_BYTES, queue.full());
  if (SCALAR_BYTES)
    bulk_copy(shared_address(shared.scalars[queue.stage]), row_scalars(call, args, INPUT, head, column), SCALAR_BYTES,
              queue.full());
  queue.advance();
}

// Which block takes which job has no effect on a result.
DEVICE void load_jobs(const Call &call, const Args &args, Shared &shared) {
  Queue rows(shared.of_rows);
  Queue first(shared.of_first);
  Queue second(shared.of_second);
  for (int number = blockIdx.x;; number = gridDim.x + atomicAdd(&flags(call).jobs_taken[MAKES], 1)) {
    Job job = numbered_job(args, number);
    if (MASK) job.mask = call.mask + head_offset(args, args.mask, Q, IS_TRANSPOSED ? job.first_column_head : job.head);
    if (MAKES == DQ) job.keys = input_head(call, args, K, job.first_column_head);
    if (MAKES == DQ) job.delta_roundings = &delta_rounding(call, args, job.head, 0);
    if (HAS_P) job.results[0] = result_head(call, args, MAKES & (OUT | DV), job.head);
    if (HAS_DP) job.results[1] = result_head(call, args, MAKES & (DQ | DK), job.head);
    job.scan = &flags(call).heads[IS_TRANSPOSED ? job.head : job.first_column_head];
    rows.wait_until_empty();
    shared.jobs[rows.phase] = job;
    barrier_expect(rows.full(), job.head < 0 ? 0 : sizeof(shared.rows));
    if (job.head < 0) return;
    UNROLLED for (int i = 0; i <= HAS_DP; ++i) {
      const char *from = pieces(call, args, i ? ROW_INPUTS[1] : ROW_INPUTS[0], job.head, job.row);
      bulk_copy(shared_address(shared.rows[i]), from, ROWS * ROW_BYTES, rows.full());
    }
    rows.advance();
    ROLLED for (int head = job.first_column_head; head < job.first_column_head + job.column_heads; ++head) {
      ROLLED for (int column = job.first_column; column < job.end_column; column += COLUMNS) {
        load_tile<0>(call, args, shared, first, head, column);
        load_tile<1>(call, args, shared, second, head, column);
      }
    }
  }
}
