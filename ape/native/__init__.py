"""libape, the C library: its sources and headers, and how it is built and loaded."""
