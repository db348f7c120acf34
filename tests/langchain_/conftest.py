import pytest

from .support import ainvoke, invoke


@pytest.fixture(params=[invoke, ainvoke])
def run(request):
    """Calls a runnable, once sync and once async."""
    return request.param
