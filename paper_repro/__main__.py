"""Measure every result, draw it, and write a page that sets them beside the paper's."""

from paper_repro import summary
from paper_repro.experiment import main

if __name__ == "__main__":
    main(summary.EXPERIMENTS, __doc__, summary.write)
