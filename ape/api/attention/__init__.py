"""Attention.

function   `ape.attention`
passes     either pass on arrays that are all there, which the adapter for PyTorch calls too
shortcut   a repeated call
composed   the same from ape's products, where the fused kernels cannot run
"""
