"""NVRTC, the driver and cuBLAS; programs, and their executor."""
