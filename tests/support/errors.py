import contextlib

import pytest

import ape


@contextlib.contextmanager
def refused(builtin, pattern):
    """Expect an error that is both an `ApeError` and `builtin`, with a message that matches."""
    with pytest.raises(builtin, match=pattern) as caught:
        yield
    assert isinstance(caught.value, ape.ApeError)
