"""PyTorch's own `multi_head_attention_forward`, in a form whose inner calls `precision` can see.

That function begins by handing itself to the active mode as a whole, and the mode is off while it handles a call.
Switching the mode back on would only have it handed over again. So this is a second function object with the same code,
and globals of its own in which that first test fails. PyTorch's function and module are untouched.
"""

from types import FunctionType

from torch.nn import functional

WHOLE = functional.multi_head_attention_forward

# Given a `__name__`, the compiler would look the globals up in the module of that name.
_GLOBALS = {name: value for name, value in vars(functional).items() if name != "__name__"}
_GLOBALS["has_torch_function"] = lambda tensors: False

IN_STEPS = FunctionType(WHOLE.__code__, _GLOBALS, WHOLE.__name__, WHOLE.__defaults__, WHOLE.__closure__)
IN_STEPS.__kwdefaults__ = WHOLE.__kwdefaults__
