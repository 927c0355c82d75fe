"""One validated operation, without its data, and the data that goes with it."""

from ape.problem.attention import Attention, AttentionOperands
from ape.problem.base import ADDENDS, ARRAYS, Override, Phase, Pieces, Problem, Shape
from ape.problem.convolution import Convolution, Slide
from ape.problem.operands import Operands, Outcome
from ape.problem.product import Product

__all__ = [
    "ADDENDS",
    "ARRAYS",
    "Attention",
    "AttentionOperands",
    "Convolution",
    "Operands",
    "Outcome",
    "Override",
    "Phase",
    "Pieces",
    "Problem",
    "Product",
    "Shape",
    "Slide",
]
