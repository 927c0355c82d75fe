// Turn the totals of channels that were packed by lanes into the scans of a product's rows and columns.
//
// Work        One thread takes one row, and the grid's second axis chooses the operand. It also clears the
//             FailureCounts.
// Bounds      A window holds some of its channel's values, so the channel's top and its losses bound the window's.
// Parameters  LOSS_WEIGHT; those of split.cuh.
#include "common/scan.cuh"
#include "common/split.cuh"
#include "convolution/lanes.cuh"

extern "C" __global__ void __launch_bounds__(256) join_lanes(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  for (u32 i = thread; blockIdx.y && i < args.failure_words; i += threads)
    ((u32 *)&failure_counts_of(call, args))[i] = 0;

  const LaneSource &source = args.sources[blockIdx.y];
  const Operand &x = blockIdx.y ? args.b : args.a;
  const u32 rows = x.padded_rows, channels = source.rows;
  for (u32 index = thread; index < args.matrices * rows; index += threads) {
    const u32 matrix = index / rows, row = index % rows;
    const Totals totals = totals_of(call, source, matrix)[row % channels];
    const Scale scale(totals.largest);
    const u32 place = totals.peak - min(distance_to_tap(args.axes, row / channels), totals.peak);
    const Spot peak = spot_of_row(args.positions, place);
    Scan record = {1, INFINITY, __double2hiint(1) - (scale.shift << 20),
                   peak.is_inside(args.positions.box) ? (int)peak.bytes : 0};
    if (totals.largest < INFINITY_BITS) {
      record.top = scale(__uint_as_float(totals.largest));
      record.lost = args.strict && totals.lost ? power_of_two(127) : totals.lost * (float)LOSS_WEIGHT;
    }
    scans_of<Scan>(call, x, matrix)[row] = record;
  }
}
