import pytest


@pytest.fixture
def broker(rig, tmp_path):
    return rig.start(tmp_path / "rig")
