"""Running things on a GPU.

compiler, device, cublas   NVRTC, the driver and cuBLAS
structs                    a kernel's arguments, from Python to C++ and to bytes
program, executor          work as data, and the one thing that queues it
background                 other threads
"""
