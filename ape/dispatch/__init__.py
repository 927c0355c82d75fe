"""The way from the arguments of a call to its launches."""
