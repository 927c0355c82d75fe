"""PyTorch's own `multi_head_attention_forward`, in a form whose inner calls a `precision` in compiled code can see.

That function begins by handing itself to the active mode as a whole, and the mode is off while it handles a call.
Switching the mode back on would only have it handed over again. So this is a second function object with the same code,
and globals of its own in which that first test fails. PyTorch's function and module are untouched.
If a release has no such test, the copy would call itself for ever, so `WHOLE` is None and nothing matches it.
"""

from types import FunctionType

from torch.nn import functional

_OWN = functional.multi_head_attention_forward
WHOLE = _OWN if "has_torch_function" in _OWN.__code__.co_names else None

# Given a `__name__`, the compiler would look the globals up in the module of that name.
_GLOBALS = {name: value for name, value in vars(functional).items() if name != "__name__"}
_GLOBALS["has_torch_function"] = lambda tensors: False

IN_STEPS = FunctionType(_OWN.__code__, _GLOBALS, _OWN.__name__, _OWN.__defaults__, _OWN.__closure__)
IN_STEPS.__kwdefaults__ = _OWN.__kwdefaults__
