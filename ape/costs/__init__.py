"""Every cost constant. They are fixed, so that the same call always takes the same path.

cards            a GPU's rates, relative to the H200's
device           the time of each kernel and of cuBLAS
host             the time of queueing those, and of a product on the CPU; and how the two times combine
vendor           cuDNN's time, for routing a convolution; and rough times for the report
attention        attention's time, ours and PyTorch's
residues         the time of FP64 products by residues, and the failures that they can afford
level3           the blocks of the other routines of BLAS, and their times
solvers          the sizes of the solvers' blocks, and from which size they pay
decompositions   from which size the SVD and QR pay
"""

from ape.costs.cards import Card
from ape.costs.host import Estimate

__all__ = ["Card", "Estimate"]
