"""A scheme with a gain and weights, which only the NumPy engine and the models of tensor cores run."""

from ape.algos import Piece, Scheme, Term
from ape.algos.schemes import ExponentRange
from ape.formats import FP16

# What remains of a value under 2**15 is at most 8, so the low piece cannot overflow.
LIFTED = Scheme(
    "lifted",
    pieces=(Piece(FP16), Piece(FP16, gain=2**11)),
    terms=(Term(a=1, b=0, weight=2**-11), Term(a=0, b=1, weight=2**-11), Term(a=0, b=0)),
    exponents=ExponentRange(top=15, floor=-13, loss=-34),
)
