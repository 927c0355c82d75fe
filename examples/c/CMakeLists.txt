cmake_minimum_required(VERSION 3.17)
project(gemm C)

find_package(ape REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(gemm gemm.c)
target_link_libraries(gemm PRIVATE ape::ape CUDA::cudart m)
