"""The CUDA kernels, their compiler and a thin interface to the device.

compiler, device, blas       NVRTC, the driver and cuBLAS
layout, gather, launch       what a kernel is given, and how it is queued
packing, prepared            where the pieces go, for one call or for many
certified, integers          the kernels around a main loop, for floats and for integers
unfolding, expansion         convolutions and complex products, as real matrices
native, direct, passes       what runs unemulated: cuBLAS, plain FP32 convolutions, and copies
measuring                    kernels for the command line alone

Importing any module here loads no GPU library: that happens on first use.
"""

INSTALL_HINT = "install ape-blas with its cu13 extra, or with cu12 for a CUDA 12 driver"
