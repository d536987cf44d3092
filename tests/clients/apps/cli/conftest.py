import json

import pytest

from hubbub.apps.cli.app import invoke


@pytest.fixture
def command(shared_home, monkeypatch, capfd):
    """Runs a command in this process. Returns its status, stdout and stderr."""
    monkeypatch.setenv("HUBBUB_HOME", str(shared_home))
    return lambda *words: (invoke(list(map(str, words))), *capfd.readouterr())


@pytest.fixture
def call(command):
    return lambda *words: json.loads(command(*words)[1])
