"""What the tests share: where to run, what to multiply, and how to judge the result."""

import pytest

pytest.register_assert_rewrite("tests.support.contract", "tests.support.errors", "tests.support.layouts")
