import pytest

from tests.trainer.machine import Run


@pytest.fixture
def run(tmp_path, monkeypatch):
    return Run(tmp_path, monkeypatch)


@pytest.fixture
def short_save_pause(agent_timeouts):
    """For a test that does not depend on which of the job's writes count as one save."""
    agent_timeouts(save_pause=0.5)
