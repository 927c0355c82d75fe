import pytest

from tests.native.test_agreement import Host
from tests.support.front import Front


@pytest.fixture
def host(install, request):
    made = Host(install, getattr(request, "param", (9, 0)))
    yield made
    made.library.apeDestroy(made.handle)


@pytest.fixture
def front(install, request):
    host = Host(install, getattr(request, "param", (9, 0)))
    host.library.apeDestroy(host.handle)
    return Front(host.gpu)
