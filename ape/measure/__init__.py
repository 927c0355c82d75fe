"""The one timer, data generator and error measure, for the command line, the benchmarks and the examples."""
