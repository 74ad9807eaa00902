import pytest

from dayfly.cli.options import Flags, flags
from dayfly.stacks.runs import loop
from tests.harness import InProcess


@pytest.fixture(autouse=True)
def _plain_flags():
    yield
    vars(flags).update(vars(Flags()))


@pytest.fixture
def no_engine(monkeypatch):
    """Commands run their real program and machine, and save the seconds that the engine takes to start."""
    monkeypatch.setattr(loop, "stack_of", lambda record, _reporter: InProcess(record))
