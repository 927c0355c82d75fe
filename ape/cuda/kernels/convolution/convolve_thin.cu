// A convolution in plain FP32, for few channels in a group or few entries in all.
//
// Work   A few threads share each entry, and their neighbours take entries that are neighbours in memory: along the
//        channels if `is_channels_last`, and else along the pixels. For each chunk of k, the taps' spots in the image
//        and in the filter go to shared memory.
// Order  Each thread sums its share of a chunk, and then its chunks. The threads' totals are added as a tree.
#include "convolution/skip_padding.cuh"

constexpr int THREADS = 256;
constexpr int CHUNK = 1024;

extern "C" __global__ void __launch_bounds__(THREADS) convolve_thin(KERNEL_ARGUMENTS) {
  __shared__ Spot spots[CHUNK];
  __shared__ i64 in_filter[CHUNK];
  __shared__ float totals[THREADS];
  grid_dependency_wait();
  const u32 threads_per_entry = args.threads_per_entry, member = threadIdx.x & threads_per_entry - 1;
  const u32 m = args.m, n = args.n, channels = args.matrices * n;
  const u64 own = blockIdx.x * (u64)(THREADS / threads_per_entry) + threadIdx.x / threads_per_entry;
  const bool is_wanted = own < (u64)m * channels;
  const u64 entry = is_wanted ? own : 0;
  const u32 inner = args.is_channels_last ? channels : m, outer = entry >> 32 ? entry / inner : (u32)entry / inner;
  const u32 row = args.is_channels_last ? outer : entry - outer * m,
            channel = args.is_channels_last ? entry - outer * channels : outer;
  const int matrix = channel / n, column = channel % n;
  const Row window(call, args, 0, matrix, row), filter(call, args, 1, matrix, column);

  float total = 0;
  ROLLED for (int first = 0; first < args.k; first += CHUNK) {
    const int length = min(CHUNK, (int)args.k - first);
    __syncthreads();
    for (int k = threadIdx.x; k < length; k += THREADS) {
      spots[k] = spot_of(window.gather.k, first + k);
      in_filter[k] = spot_of(filter.gather.k, first + k).bytes;
    }
    __syncthreads();
    float sum = 0;
    _Pragma("unroll 4") for (int k = member; k < length; k += threads_per_entry) {
      const float weight = *(const float *)__cvta_global_to_generic(filter.origin.bytes + in_filter[k]);
      sum = fmaf(value_at(window.gather, window.origin + spots[k]), weight, sum);
    }
    total += sum;
  }
  if (isnan(total) && skips_pixels(args, row))
    total = sum_inside(call, args, matrix, row, column, member, args.k, threads_per_entry);
  ROLLED for (u32 half = threads_per_entry / 2; half; half /= 2) {
    __syncthreads();
    totals[threadIdx.x] = total;
    __syncthreads();
    total += totals[threadIdx.x ^ half];
  }
  if (is_wanted && member == 0) {
    const float bias = call.c ? *bias_at(call, args, matrix, column) : 0;
    store_at(args, spot_of_results(call, args, matrix, row) + spot_of(args.windows.out.k, column), total + bias);
  }
}
