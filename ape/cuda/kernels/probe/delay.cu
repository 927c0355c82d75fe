// Holds up a stream, so that the host can queue the work to be timed before any of it starts.
using u64 = unsigned long long;

__device__ u64 now() {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

extern "C" __global__ void delay(const u64 nanoseconds) {
  const u64 start = now();
  while (now() - start < nanoseconds) {
  }
}
