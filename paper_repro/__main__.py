"""Measure every result, draw it, and write a page that sets them beside the paper's."""

from paper_repro import command, summary

if __name__ == "__main__":
    command.main(summary.RESULTS, __doc__, summary.write)
