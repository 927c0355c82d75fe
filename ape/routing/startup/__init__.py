"""The folder that `ape run` puts first on PYTHONPATH, so that each Python process of the program calls `enable`."""
