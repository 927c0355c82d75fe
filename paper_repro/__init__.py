"""The results of the APE paper, measured again through the public interface. `python -m paper_repro` runs them all."""
