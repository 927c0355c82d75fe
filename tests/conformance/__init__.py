"""The contract, checked in the same way on every algorithm and engine."""
