"""Scenarios written by hand, for the suite's own tests."""

from tests.chaos.plans import plain_plan
from tests.chaos.playing import play
from tests.chaos.scenario import KINDS, Fault, Scenario
from tests.chaos.simulated.stage import Simulated


def scripted(folder, provider, *kinds, unattended=False, last="destroy", seconds=0, pause=0, plan=None, at=0):
    """Plays faults of these kinds, which all strike half-way through the first job, or `at` that second."""
    share = 0 if at else 0.5
    faults = tuple(Fault(kind, KINDS[kind].variants[0], "job", 1, share, seconds, 1, at) for kind in kinds)
    scenario = Scenario(
        0, provider, faults, "on-demand", unattended, False, 0, pause, last, plan or plain_plan()
    )
    return play(Simulated, 0, folder / "stage", scenario=scenario)
