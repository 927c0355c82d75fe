"""Every error is an `ApeError` and also the builtin that NumPy would raise."""

from numpy.linalg import LinAlgError


class ApeError(Exception):
    """The base of every error that ape raises. Each is also one of these.

    TypeError       a wrong dtype, or something that is not an array, a number or a name
    ValueError      a wrong shape, leading dimension or name; a short buffer; mixed devices; a read-only `out`
    LinAlgError     NumPy's: a solver's matrix is singular, or is not symmetric and positive definite where it must be;
                    or a decomposition's is not finite
    OverflowError   `alpha` or `beta` is too large, or an integer entry does not fit
    MemoryError     the result or the workspace does not fit
    RuntimeError    a named engine is missing, and the message says what to install; or CUDA failed
    """


class ApeValueError(ApeError, ValueError):
    """An argument has the right type and a wrong value."""


class ApeTypeError(ApeError, TypeError):
    """An argument has the wrong type or dtype."""


class ApeLinAlgError(ApeError, LinAlgError):
    """A matrix is singular, or is not positive definite."""


class ApeOverflowError(ApeError, OverflowError):
    """A value does not fit the type that must hold it."""


class ApeMemoryError(ApeError, MemoryError):
    """Memory ran out, or the workspace limit is too low."""


class UnavailableError(ApeError, RuntimeError):
    """A GPU, a driver or a library that the call needs is missing."""


class DeviceError(ApeError, RuntimeError):
    """The CUDA driver, NVRTC or cuBLAS reported a failure."""
