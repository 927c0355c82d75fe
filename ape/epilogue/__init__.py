"""What happens to a finished sum."""

from ape.epilogue.activations import ACTIVATIONS
from ape.epilogue.finish import Epilogue, Finish, overflow_error
from ape.epilogue.scalars import larger_part, scalar

__all__ = ["ACTIVATIONS", "Epilogue", "Finish", "larger_part", "overflow_error", "scalar"]
