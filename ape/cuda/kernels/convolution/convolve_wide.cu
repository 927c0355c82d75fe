// A convolution in plain FP32, for layers too small to repay packing.
//
// Work        A block takes WIDTH output channels of THREADS * PIXELS windows, and each thread all those channels of
//             PIXELS windows. For each chunk of k, the weights and the taps' spots go to shared memory.
// Order       That of k.
// Parameters  THREADS, PIXELS and WIDTH; BLOCKS, that share a multiprocessor.
#include "convolution/skip_padding.cuh"

constexpr int CHUNK = 160;

// Redoes the entries that padding has spoilt, among those that this thread has stored from (row, column) on.
DEVICE void redo_spoilt(const Call &call, const Args &args, int matrix, int row, int column) {
  ROLLED for (int p = 0, i = row; p < PIXELS && i < args.m; ++p, i += THREADS) {
    if (!skips_pixels(args, i)) continue;
    ROLLED for (int j = column; j < min(column + WIDTH, (int)args.n); ++j) {
      const Spot spot = spot_of_results(call, args, matrix, i) + spot_of(args.windows.out.k, j);
      if (!is_in_result(args, spot) || !isnan(*(const float *)address_of(spot))) continue;
      store_at(args, spot,
               sum_inside(call, args, matrix, i, j, 0, args.k, 1) + (call.c ? *bias_at(call, args, matrix, j) : 0));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) convolve_wide(KERNEL_ARGUMENTS) {
  __shared__ Spot spots[CHUNK];
  __shared__ __align__(16) float weights[CHUNK][WIDTH];
  // The block's matrix, row and column for redo_spoilt, which would spill if they stayed in registers.
  __shared__ int3 corner;
  grid_dependency_wait();
  const Gather &windows = args.windows.a;
  const u32 across = ceil_div(args.n, WIDTH), down = ceil_div(args.m, THREADS * PIXELS);
  const int column = blockIdx.x % across * WIDTH, matrix = blockIdx.x / across / down;
  const int row = blockIdx.x / across % down * THREADS * PIXELS + threadIdx.x, columns = args.n - column;
  if (threadIdx.x == 0) corner = {matrix, row, column};
  const char *image = call.a + batch_offset(args, args.a.strides, matrix);
  const Row filter(call, args, 1, matrix, column + threadIdx.x % WIDTH);

  Spot origins[PIXELS];
  UNROLLED for (int p = 0; p < PIXELS; ++p) {
    origins[p] = row + p * THREADS < args.m ? spot_of_row(windows, row + p * THREADS, image) : NOWHERE;
  }
  float sums[PIXELS][WIDTH] = {};
  ROLLED for (int first = 0; first < args.k; first += CHUNK) {
    const int length = min(CHUNK, (int)args.k - first);
    __syncthreads();
    for (int k = threadIdx.x; k < length; k += THREADS) spots[k] = spot_of(windows.k, first + k);
    _Pragma("unroll 4") for (int k = threadIdx.x / WIDTH; k < length; k += THREADS / WIDTH) {
      weights[k][threadIdx.x % WIDTH] = (int)threadIdx.x % WIDTH < columns ? filter.at(first + k, FLOAT32) : 0;
    }
    __syncthreads();
    _Pragma("unroll 3") for (int k = 0; k < length; ++k) {
      const Spot tap = spots[k];
      float values[PIXELS];
      UNROLLED for (int p = 0; p < PIXELS; ++p)
        values[p] = value_at(windows, origins[p] + tap);
      UNROLLED for (int j = 0; j < WIDTH; ++j) {
        UNROLLED for (int p = 0; p < PIXELS; ++p)
          sums[p][j] = fmaf(values[p], weights[k][j], sums[p][j]);
      }
    }
  }

  // The columns' biases and spots take the place of the weights and the taps' spots.
  __syncthreads();
  if (threadIdx.x < WIDTH) {
    weights[0][threadIdx.x] = call.c ? *bias_at(call, args, matrix, column + threadIdx.x) : 0;
    spots[threadIdx.x] = (int)threadIdx.x < columns ? spot_of(args.windows.out.k, column + threadIdx.x) : NOWHERE;
  }
  __syncthreads();
  UNROLLED for (int j = 0; j < WIDTH; ++j) {
    UNROLLED for (int p = 0; p < PIXELS; ++p)
      sums[p][j] += weights[0][j];
  }
  bool has_nan = false;
  if (args.windows.skips_padding) {
    UNROLLED for (int e = 0; e < PIXELS * WIDTH; ++e)
      has_nan |= isnan(sums[e / WIDTH][e % WIDTH]);
  }
  UNROLLED for (int p = 0; p < PIXELS; ++p) {
    if (row + p * THREADS >= args.m) break;
    const Spot first = spot_of_results(call, args, matrix, row + p * THREADS);
    if (!args.windows.out.is_straight) {
      UNROLLED for (int j = 0; j < WIDTH; ++j)
        store_at(args, first + spots[j], sums[p][j]);
      continue;
    }
    if (!is_in_result(args, first)) continue;
    char *out = address_of(first) + column * args.out.column;
    if (WIDTH % 4 == 0 && args.out.column == 4 && columns >= WIDTH && (u64)out % 16 == 0) {
      UNROLLED for (int j = 0; j + 3 < WIDTH; j += 4)
        *(float4 *)(out + 4 * j) = {sums[p][j], sums[p][j + 1], sums[p][j + 2], sums[p][j + 3]};
    } else {
      UNROLLED for (int j = 0; j < WIDTH; ++j, out += args.out.column) {
        if (j < columns) *(float *)out = sums[p][j];
      }
    }
  }
  if (has_nan) redo_spoilt(call, args, corner.x, corner.y + threadIdx.x, corner.z);
}
