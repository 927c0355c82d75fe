// Asynchronous copies from global to shared memory, which every card from Ampere on has.
#pragma once
#include "common/common.cuh"

// Copies `bytes`, and fills the rest of SIZE bytes with zeros.
template <int SIZE> DEVICE void copy_async(u32 to, const char *from, int bytes) {
  if (SIZE == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(bytes), "n"(SIZE)
                 : "memory");
  }
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}
