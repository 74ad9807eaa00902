import pytest

from tests.trainer.machine import Run


@pytest.fixture
def run(tmp_path, monkeypatch):
    return Run(tmp_path, monkeypatch)
