import pytest

from tests.broker.rig import Rig


@pytest.fixture
def rig(monkeypatch):
    """Not yet started. Its home is the one that the test gives to `start`."""
    rig = Rig(monkeypatch)
    yield rig
    rig.kill()


@pytest.fixture(params=["interval", "always"])
def fsync(request):
    return request.param
