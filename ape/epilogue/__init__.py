"""What happens to a finished sum."""

from ape.epilogue.activations import ACTIVATIONS
from ape.epilogue.finish import Epilogue, Finish, overflow_error
from ape.epilogue.scalars import scalar

__all__ = ["ACTIVATIONS", "Epilogue", "Finish", "overflow_error", "scalar"]
