import pytest

from dayfly.errors import RecordError, StoreError
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.parameters import Timeouts
from dayfly.trainer.agent.retries import Retries
from tests.trainer.machine import FakeClock


def failing(error, times):
    left = [error] * times

    def action():
        if left:
            raise left.pop()
        return "done"

    return action


def test_an_upload_outlasts_any_outage_and_shows_since_when_it_has_failed(tmp_path):
    clock, seen = FakeClock(), []
    clock.now = 7
    retries = Retries(Machine(tmp_path, clock), lambda _: seen.append(retries.failing_since))
    assert retries.until_done(failing(StoreError("down"), 1000)) == "done"
    assert (seen, retries.failing_since) == ([7] * 1000, None)
    assert clock.now == 7 + 1 + 2 + 4 + 8 + 996 * 15


@pytest.mark.parametrize(
    ("error", "waited"), [(StoreError("down"), 1 + 2 + 4 + 8 + 10 + 10), (RecordError("damaged"), 0)]
)
def test_staging_waits_only_for_an_outage_and_only_until_its_timeout(tmp_path, error, waited):
    machine = Machine(tmp_path, FakeClock(), Timeouts(store_outage=30))
    with pytest.raises(type(error)):
        Retries(machine, lambda _: None).through_outage(failing(error, 1000))
    assert machine.clock.now == waited
