"""Short programs. Run each from the repository root, as `python -m examples.<name>`.

They measure errors and times with `ape.measure`, which is private. `quick_start` and `c_interface` use only public
names.
"""
