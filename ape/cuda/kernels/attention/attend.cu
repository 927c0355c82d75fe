// Attention's output, or its gradients. With P = softmax(scale Q K^T + mask) and dS = P (GRAD V^T - delta):
//
//   OUT = P V      DQ = scale dS K      DV = P^T GRAD      DK = scale dS^T Q
//
// All four score a tile, turn the scores into weights in registers, and add the weighted rows of a second tile to their
// totals. No two blocks add to one entry, so a call repeats its bits.
//
// Input       Pieces from pack_heads.cu. A column's scale goes into its weight, so no row's size affects another's
//             pieces.
// Roles       One thread takes jobs and loads their tiles (pipeline.cuh). Two warpgroups take 64 rows each.
// Softmax     OUT keeps a query's row_max until a tile's scores pass it by far, so most tiles need no maximum and
//             no rescaling.
// Rounding    All four get the same bits for exp(score - row_max). Each tile's sum joins its total by an FMA.
// Sinks       Where one key has most of a query's weight, GRAD V^T - delta cancels there. A row of dS sums to zero, so
//             DQ takes that entry from the others. It also mends delta by what is left of the sum, before DK reads it.
//             If the softmax may cover other keys too, it does both only where what is left is a rounding error.
// Scan        Each result's largest magnitude goes to its head's scan, for certify_heads.cu.
// Parameters  MAKES, one Result or DK | DV; WIDTH; COLUMNS; MASK; DROPS; the slots and SHARED_BYTES.
#include "attention/pipeline.cuh"
#include "attention/tile_products.cuh"

constexpr float LOWEST = MASK ? -0x1.FFFFFEp127f : -1e38f;  // a row_max, until there is a score
constexpr float MOST_ADDED = 256;   // by one thread to a row's sum in one tile, before its row_max rises
constexpr float SINK_SHARE = 0.6f;  // of a query's weight: over a half, so only one key can have it

// The scalars of a thread's two rows, or of two neighbouring columns.
struct Pair {
  float unscale[2];
  float weight[2];
  float row_max[2];
  float delta[2];
  u32 dropout_hash[2];

  DEVICE void read(int to, const RowScalars &from, int i) {
    unscale[to] = from.unscale[i];
    weight[to] = from.weight[i];
    row_max[to] = from.row_max[i];
    delta[to] = from.delta[i];
    dropout_hash[to] = from.dropout_hash[i];
  }
};

// One thread's part of a job.
struct Rows {
  const Call &call;
  const Args &args;
  const Job &job;
  const int row;  // and the one eight further on
  const int lane_column;
  const Dropout dropout{call};
  Pair own;
  float factor[2];
  float sum[2] = {};  // of exp(score - row_max) for OUT, and of dS without its sink for DQ
  float sink_bar[2];  // that exp(score - row_max) must pass
  int sink[2] = {-1, -1};
  float sink_ds[2] = {};
  Sums by_p = {};
  Sums by_ds = {};

  DEVICE Rows(const Call &call, const Args &args, const Job &job, u32 thread)
      : call(call), args(args), job(job), row(job.row + thread / 32 * 16 + thread % 32 / 4),
        lane_column(thread % 4 * 2) {
    UNROLLED for (int h = 0; h < 2; ++h) {
      own.read(h, row_scalars(call, args, ROW_SIDE, job.head, row)[h], row % 8);
      factor[h] = own.unscale[h] * (float)(call.scale * (MASK ? 1 : LOG2_E));
      if (MAKES == OUT) own.row_max[h] = LOWEST;
      if (MAKES == DQ) sink_bar[h] = __fdividef(SINK_SHARE, share(h));
    }
  }

  DEVICE float share(int h) const {
    return row + 8 * h < args.queries ? statistics(call, args, job.head, row + 8 * h).share : 0;
  }

  DEVICE Pair columns(const RowScalars &scalars) const {
    Pair pair;
    UNROLLED for (int i = 0; i < 2; ++i)
      pair.read(i, scalars, lane_column + i);
    return pair;
  }

  // Padding reads the nearest real entry.
  DEVICE void load_mask(Scores &bias, const char *mask, int column) const {
    const i64 row_stride = IS_TRANSPOSED ? args.mask.column : args.mask.row;
    const i64 column_stride = IS_TRANSPOSED ? args.mask.row : args.mask.column;
    const int last = length_of(args, COLUMN_SIDE) - 1;
    UNROLLED for (int h = 0; h < 2; ++h) {
      const char *from = mask + min(row + 8 * h, length_of(args, ROW_SIDE) - 1) * row_stride;
      UNROLLED for (int i = 0; i < COLUMNS / 4; ++i)
        bias[i / 2 * 4 + 2 * h + i % 2] =
            mask_value(MASK, from + min(column + lane_column + i / 2 * 8 + i % 2, last) * column_stride);
    }
  }

  // With a mask this makes whole scores. Without one, the row's factor waits for the FMA in `exponentiate`.
  DEVICE void unscale_scores(Scores &s, const Scores &bias, const RowScalars *scalars) const {
    unscale(s, scalars);
    UNROLLED for (int i = 0; i < COLUMNS / 2 && MASK; ++i)
      s[i] = fmaf(s[i], factor[i / 2 % 2], bias[i]);
  }

  // Hides the keys that come after their query, or that are padding. A query that is padding has an infinite row_max.
  DEVICE void hide_keys(Scores &s, int column) const {
    UNROLLED for (int h = 0; h < 2; ++h) {
      const int last_key = args.is_causal ? min(row + 8 * h, (int)args.keys - 1) : args.keys - 1;
      const int edge = (IS_TRANSPOSED ? row + 8 * h : last_key) - column - lane_column;
      UNROLLED for (int i = 0; i < COLUMNS / 4; ++i) {
        const int at = i / 2 * 8 + i % 2;
        if (IS_TRANSPOSED ? at < edge : at > edge) s[i / 2 * 4 + 2 * h + i % 2] = -INFINITY;
      }
    }
  }

  // e = exp(score - row_max), and its sums.
  DEVICE void exponentiate(Scores &e, float (&added)[2], const Scores &s, const RowScalars *scalars, int column,
                           bool hides) const {
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i) {
      const float row_max = IS_TRANSPOSED  ? columns(scalars[i / 4]).row_max[i % 2]
                            : MAKES == OUT ? as_offset(MASK, own.row_max[i / 2 % 2])
                                           : own.row_max[i / 2 % 2];
      e[i] = MASK ? (s[i] - row_max) * LOG2_E : fmaf(s[i], factor[i / 2 % 2], -row_max);
    }
    if (hides) hide_keys(e, column);
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i) {
      e[i] = fast_exp2(e[i]);
      added[i / 2 % 2] = i < 4 && i % 2 == 0 ? e[i] : added[i / 2 % 2] + e[i];
    }
  }

  // Raises row_max to the largest score so far, but only in the rows that have `added` too much, so that no row's bits
  // depend on another's.
  DEVICE void raise_row_max(const Scores &s, const float (&added)[2], int column, bool hides) {
    Scores x;
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i)
      x[i] = MASK ? s[i] : s[i] * factor[i / 2 % 2];
    if (hides) hide_keys(x, column);
    UNROLLED for (int h = 0; h < 2; ++h) {
      float row_max = -INFINITY;
      UNROLLED for (int i = 0; i < COLUMNS / 4; ++i)
        row_max = fmaxf(row_max, x[i / 2 * 4 + 2 * h + i % 2]);
      row_max = fmaxf(own.row_max[h], max_in_quad(row_max) * (MASK ? 1 : 1 / LOG2_E));
      if (max_in_quad(added[h]) <= MOST_ADDED) row_max = own.row_max[h];
      const float decay = fast_exp2((as_offset(MASK, own.row_max[h]) - as_offset(MASK, row_max)) * (MASK ? LOG2_E : 1));
      own.row_max[h] = row_max;
      sum[h] *= decay;
      UNROLLED for (int i = 0; i < WIDTH / 4; ++i)
        by_p[i / 2 * 4 + 2 * h + i % 2] *= decay;
    }
  }

  // Turns exp(score - row_max) into the weights of P, and GRAD V^T into those of dS.
  DEVICE void weigh(Scores &e, Scores &dp, const RowScalars *scalars) const {
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i) {
      const Pair other = columns(scalars[i / 4]);
      const int h = i / 2 % 2;
      const int c = i % 2;
      const bool is_kept = !DROPS || dropout.keeps(own.dropout_hash[h], other.dropout_hash[c]);
      const float p = MAKES == DQ ? e[i] : e[i] * other.weight[c];  // a query's own weight can wait until the end
      if (HAS_P) e[i] = is_kept ? p : 0;
      if (HAS_DP) {
        const float of_v = IS_TRANSPOSED ? own.weight[h] : other.weight[c];
        const float delta = IS_TRANSPOSED ? other.delta[c] : own.delta[h];
        dp[i] = p * fmaf(is_kept ? dp[i] : 0, of_v, -delta);
      }
    }
  }

  // Takes a sink out of dS, and sums the rest.
  DEVICE void watch_for_sinks(const Scores &e, Scores &ds, const float (&added)[2], int column) {
    if (__any_sync(ALL_LANES, added[0] > sink_bar[0] || added[1] > sink_bar[1])) {
      UNROLLED for (int i = 0; i < COLUMNS / 2; ++i) {
        const int h = i / 2 % 2;
        const bool is_sink = e[i] > sink_bar[h];
        sink[h] = is_sink ? column + i / 4 * 8 + i % 2 : sink[h];
        sink_ds[h] = is_sink ? ds[i] : sink_ds[h];
        ds[i] = is_sink ? 0 : ds[i];
      }
    }
    float tile_sum[2] = {};
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i)
      tile_sum[i / 2 % 2] += ds[i];
    UNROLLED for (int h = 0; h < 2; ++h)
      sum[h] += tile_sum[h];
  }

  DEVICE void put_sinks_back() {
    const Strides &strides = args.inputs[K];
    UNROLLED for (int h = 0; h < 2; ++h) {
      const float others = sum_in_quad(sum[h]);
      const float at_sink = sum_in_quad(sink_ds[h]);
      const float excess = others + at_sink;
      const bool sums_to_zero = !args.has_log_sums || fabsf(excess) <= job.delta_roundings[row + 8 * h];
      const int key = sum_in_quad(sink[h] < 0 ? 0 : sink[h] + lane_column + 1) - 1;
      RowScalars &scalars = row_scalars(call, args, Q, job.head, row)[h];
      own.weight[h] = scalars.weight[row % 8];
      if (lane_column == 0 && sums_to_zero) scalars.delta[row % 8] = fmaf(excess, share(h), own.delta[h]);
      if (key < 0) continue;
      const char *from = job.keys + min(key, (int)args.keys - 1) * strides.row + lane_column * strides.column;
      UNROLLED for (int i = 0; i < WIDTH / 4; ++i) {
        const float x = i / 2 * 8 + i % 2 < (int)args.key_width - lane_column ? __ldg((const float *)from) : 0;
        by_ds[i / 2 * 4 + 2 * h + i % 2] = fmaf(sums_to_zero ? -others : at_sink, x, by_ds[i / 2 * 4 + 2 * h + i % 2]);
        from += (i % 2 ? 7 : 1) * strides.column;
      }
    }
  }

  // Multiplies by the columns' scales of Q or K.
  DEVICE void unscale(Scores &x, const RowScalars *scalars) const {
    UNROLLED for (int i = 0; i < COLUMNS / 2; ++i)
      x[i] *= columns(scalars[i / 4]).unscale[i % 2];
  }

  DEVICE void store(int result, Sums &totals, float common, float first, float second) const {
    const int input = input_like(result);
    const Strides &strides = args.results[input];
    const int width = width_of(args, input) - lane_column;
    u32 largest = 0;
    UNROLLED for (int h = 0; h < 2; ++h) {
      float top = result == OUT && (h ? second : first) != 0 ? 0x1p-149f : 0;
      UNROLLED for (int i = 0; i < WIDTH / 4; ++i) {
        float &x = totals[i / 2 * 4 + 2 * h + i % 2];
        x = x * common * (h ? second : first);
        top = larger_or_nan(top, fabsf(x));
      }
      if (row + 8 * h >= length_of(args, input)) continue;
      largest = max(largest, __float_as_uint(top));
      char *to = job.results[result == DQ || result == DK] + (row + 8 * h) * strides.row + lane_column * strides.column;
      if (strides.column == 4 && (u64)to % 8 == 0 && width % 2 == 0) {
        UNROLLED for (int i = 0; i < WIDTH / 8; ++i) {
          if (8 * i < width) __stwb((float2 *)to + 4 * i, {totals[4 * i + 2 * h], totals[4 * i + 2 * h + 1]});
        }
      } else {
        UNROLLED for (int i = 0; i < WIDTH / 4; ++i) {
          if (i / 2 * 8 + i % 2 < width) __stwb((float *)to, totals[i / 2 * 4 + 2 * h + i % 2]);
          to += (i % 2 ? 7 : 1) * strides.column;
        }
      }
    }
    largest = __reduce_max_sync(ALL_LANES, largest);
    if (threadIdx.x % 32 == 0) atomicMax(&job.scan->result_top[input], largest);
  }

  DEVICE void finish() {
    const float boost = DROPS ? dropout.boost : 1;
    const float common = boost * power_of_two(-TOP);
    if (MAKES == OUT) {
      UNROLLED for (int h = 0; h < 2; ++h) {
        sum[h] = sum_in_quad(sum[h]);
        own.weight[h] = sum[h] == 0 ? 0 : __frcp_rn(sum[h]);
        if (lane_column != 0 || row + 8 * h >= args.queries) continue;
        if (is_too_large(MASK, own.row_max[h])) mark_hard(call, args, Q, job.head);
        if (call.statistics) statistics(call, args, job.head, row + 8 * h) = {own.row_max[h], own.weight[h]};
      }
      store(OUT, by_p, boost, own.weight[0], own.weight[1]);
    }
    if (MAKES & DQ) put_sinks_back();
    if (MAKES & DQ) store(DQ, by_ds, common * (float)call.scale, own.weight[0], own.weight[1]);
    if (MAKES & DK) store(DK, by_ds, common * (float)call.scale, 1, 1);
    if (MAKES & DV) store(DV, by_p, common, 1, 1);
  }
};

// The warpgroups exponentiate by turns, so that one's products run meanwhile.
DEVICE void take_turn(int group) {
  if (group == 0) asm volatile("bar.sync 1, 256;" ::: "memory");
  if (group == 1) asm volatile("bar.sync 2, 256;" ::: "memory");
}

DEVICE void pass_turn(int group) {
  if (group == 0) asm volatile("bar.arrive 2, 256;" ::: "memory");
  if (group == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
}

DEVICE void work_on_jobs(const Call &call, const Args &args, Shared &shared) {
  const int group = uniform(threadIdx.x / 128);
  const u32 own_tiles = shared_address(shared.rows) + group * 64 * ROW_BYTES;
  Queue of_rows(shared.of_rows);
  Queue first(shared.of_first);
  Queue second(shared.of_second);
  if (group == 1) pass_turn(group);
  while (true) {
    of_rows.wait_until_full();
    const Job &job = shared.jobs[of_rows.phase];
    if (uniform(job.head) < 0) return;
    const int first_row = uniform(job.row) + 64 * group;
    const int first_column = IS_TRANSPOSED ? uniform(job.first_column) : 0;
    const int end_column = IS_TRANSPOSED ? args.queries : uniform(job.end_column);
    Rows rows(call, args, job, opaque(threadIdx.x));
    if (first_column >= end_column) of_rows.release();

    ROLLED for (int left = IS_TRANSPOSED ? args.group - 1 : 0; left >= 0; --left) {
      const char *mask = job.mask + (job.column_heads - 1 - left) * args.mask.batch[3];
      ROLLED for (int column = first_column; column < end_column; column += COLUMNS) {
        const bool is_last = left == 0 && column + COLUMNS >= end_column;
        const int lead =
            IS_TRANSPOSED ? first_row - column - COLUMNS : column - first_row - 64;  // of the keys on the queries
        first.wait_until_full();
        if (first_row >= length_of(args, ROW_SIDE) || (args.is_causal && lead >= 0)) {
          second.wait_until_full();
          if (is_last) of_rows.release();
          first.release();
          second.release();
          take_turn(group);
          pass_turn(group);
          continue;
        }

        const u32 first_tile = shared_address(shared.first[first.stage]);
        const u32 second_tile = shared_address(shared.second[second.stage]);
        const RowScalars *scalars = shared.scalars[LATE ? second.stage : first.stage];
        Scores s;
        Scores dp;
        Scores bias;
        start_scores<IS_TRANSPOSED>(s, own_tiles, first_tile);
        second.wait_until_full();
        if (HAS_DP) start_scores<IS_TRANSPOSED>(dp, own_tiles + ROWS * ROW_BYTES, second_tile);
        if (MASK) rows.load_mask(bias, mask, column);
        wgmma_wait<0>();
        pin(s);
        if (HAS_DP) pin(dp);
        if (is_last) of_rows.release();
        if (!HAS_DP) first.release();
        if (!HAS_P) second.release();

        take_turn(group);
        const bool hides = (args.is_causal && lead > -COLUMNS - 64) || (!IS_TRANSPOSED && column + COLUMNS > args.keys);
        Scores e;
        float added[] = {INFINITY, INFINITY};
        WeightedSum of_p;
        WeightedSum of_ds;
        rows.unscale_scores(s, bias, scalars);
        if (MAKES != OUT || column > 0) rows.exponentiate(e, added, s, scalars, column, hides);
        if (MAKES == OUT && __any_sync(ALL_LANES, fmaxf(added[0], added[1]) > MOST_ADDED)) {
          rows.raise_row_max(s, added, column, hides);
          rows.exponentiate(e, added, s, scalars, column, hides);
        }
        rows.weigh(e, dp, scalars);
        pin(e);
        pass_turn(group);

        UNROLLED for (int h = 0; h < 2 && MAKES == OUT; ++h)
          rows.sum[h] += added[h];
        if (HAS_P) {
          of_p.split(e);
          of_p.start(second_tile);
        }
        if (HAS_DP) {
          if (MAKES == DQ) rows.watch_for_sinks(e, dp, added, column);
          rows.unscale(dp, scalars);
          of_ds.split(dp);
          of_ds.start(first_tile);
        }

        if (HAS_P) {
          wgmma_wait<HAS_DP>();
          second.release();
          of_p.add_to(rows.by_p);
        }
        if (HAS_DP) {
          wgmma_wait<0>();
          first.release();
          of_ds.add_to(rows.by_ds);
        }
      }
    }
    rows.finish();
    __syncwarp();  // or the compiler takes the whole loop for divergent
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) attend(KERNEL_ARGUMENTS) {
  extern __shared__ __align__(128) char memory[];
  Shared &shared = *(Shared *)memory;
  if (threadIdx.x == 0) {
    shared.of_rows.init();
    shared.of_first.init();
    shared.of_second.init();
    barrier_init_fence();
  }
  __syncthreads();
  grid_dependency_wait();
  if (threadIdx.x >= 256) {
    give_up_registers<40>();
    if (threadIdx.x == 256) load_jobs(call, args, shared);
  } else {
    claim_registers<232>();
    work_on_jobs(call, args, shared);
  }
}
