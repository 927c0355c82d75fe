"""libape, the C library: its sources and headers, and how it is built and loaded.

src, include       libape, and its public headers
interposer         the second library, which stands in front of cuBLAS
cmake, pkgconfig   the files by which a program's build finds libape
build              compiling both libraries
library, words     calling libape from Python, and the 64-bit words in which the two talk
"""
