"""The CUDA kernels, their compiler and a thin interface to the device.

Importing any module here loads no GPU library: that happens on first use.
"""

INSTALL_HINT = "install ape-blas with its cu13 extra, or with cu12 for a CUDA 12 driver"
