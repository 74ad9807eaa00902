"""From a seed to its outcome."""

import time
import traceback

from tests.chaos.real.stage import Real
from tests.chaos.scenario import draw, draw_kills
from tests.chaos.simulated.stage import Simulated
from tests.chaos.sites import SITES
from tests.chaos.story import Story


class Kills(Simulated):
    """The scenarios of the snapshots' property test."""

    tier, seeds = "kills", 200


TIERS = {stage.tier: stage for stage in (Simulated, Kills, Real)}


def provider_of(tier, seed):
    return draw_kills(seed).provider if tier == Kills.tier else sorted(SITES)[seed % len(SITES)]


def play(tier, seed, folder, *, verbose=False, scenario=None):
    """`tier(folder, verbose)` makes a stage. `scenario` takes the place of what the seed would draw."""
    started, stage = time.monotonic(), tier(folder, verbose)
    if scenario is None:
        site = SITES[provider_of(stage.tier, seed)]
        scenario = draw_kills(seed) if stage.tier == Kills.tier else draw(seed, site, stage)
    site = SITES[scenario.provider](stage, scenario)
    story = Story(stage, site, scenario)
    try:
        with stage.closing:
            stage.open(site, scenario)
            story.play()
    except Exception:
        story.outcome.findings.setdefault("other", []).append(f"the suite failed: {traceback.format_exc(-6)}")
    story.outcome.seconds = round(time.monotonic() - started, 2)
    return story.outcome
