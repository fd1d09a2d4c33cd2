import os
import signal

import pytest

from hkd.cli import main
from tests.support.scripted import ScriptedService


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test reaches the service, the key or the home of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith("HKD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HKD_HOME", str(tmp_path / "home"))


@pytest.fixture
def scripted(monkeypatch):
    with ScriptedService() as service:
        monkeypatch.setenv("HKD_URL", service.url)
        monkeypatch.setenv("HKD_API_KEY", "secret")
        yield service


@pytest.fixture
def hkd(capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""
    handler = signal.getsignal(signal.SIGTERM)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        return exit_.value.code, *capsys.readouterr()

    yield run
    signal.signal(signal.SIGTERM, handler)
