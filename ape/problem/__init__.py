"""One validated product, without its data, and the data that goes with it."""

from ape.problem.convolution import Convolution, Slide
from ape.problem.operands import Operands, Outcome
from ape.problem.product import ADDENDS, Override, Pieces, Problem, Shape

__all__ = ["ADDENDS", "Convolution", "Operands", "Outcome", "Override", "Pieces", "Problem", "Shape", "Slide"]
