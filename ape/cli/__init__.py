"""The command line: one module for each command, and the data, timing and errors that they share."""
