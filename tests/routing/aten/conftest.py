from tests.support.pytorch_fixtures import algos, device, disabled_afterwards, flags  # noqa: F401
