// Makes the forecast from the scans of a short stretch of k, so that a hopeless product need not be packed. One block.
//
// Parameters  Those of certify.cuh.
#include "finish/certify.cuh"

extern "C" __global__ void __launch_bounds__(SAMPLES) foresee(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const Forecast found = forecast(call, args);
  if (threadIdx.x == 0) failure_counts_of(call, args).forecast = found;
}
