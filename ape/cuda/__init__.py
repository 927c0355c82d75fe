"""Everything that runs on a GPU.

runtime   NVRTC, the driver and cuBLAS; a program, which is data, and its executor
lower     from an operation and a recipe to a program
engines   the main loops that a lowering builds on
kernels   the CUDA sources

Importing any module here loads no GPU library: that happens on first use.
"""

import os

# Whether NVIDIA's libraries use TF32 whatever a program asks for, or None if the program decides.
FORCED_TF32 = {"0": False, "1": True}.get(os.environ.get("NVIDIA_TF32_OVERRIDE", ""))

INSTALL_HINT = "install ape-blas with its cu13 extra, or with cu12 for a CUDA 12 driver"
