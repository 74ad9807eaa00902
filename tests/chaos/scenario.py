"""What a seed stands for."""

import random
from dataclasses import dataclass

from tests.chaos import plans
from tests.chaos.job import Plan

EVENTS = ("start", "up", "boot", "job", "saving", "destroy")
_ON_A_MACHINE = ("boot", "job", "job", "job", "saving")
_WITH_AN_API = ("start", "up", "up", "job", "saving", "saving", "destroy")


@dataclass(frozen=True)
class Kind:
    weight: int
    events: tuple = EVENTS
    variants: tuple = ("",)
    lasts: bool = False


KINDS = {
    "launcher killed": Kind(5, (*EVENTS, "up")),
    "engine killed": Kind(5, ("up", "up", "up", "destroy")),
    "computer lost": Kind(3, (*EVENTS, "up")),
    "machine killed": Kind(5, _ON_A_MACHINE),
    "machine hung": Kind(1, _ON_A_MACHINE),
    "reclaim": Kind(4, _ON_A_MACHINE),
    "ctrl-c": Kind(1),
    "500": Kind(3, _WITH_AN_API, ("before it took effect", "after it took effect")),
    "429": Kind(3, _WITH_AN_API),
    "create timed out": Kind(4, ("up",), ("the machine's", "the machine's", "any")),
    "api outage": Kind(2, _WITH_AN_API, lasts=True),
    "store outage": Kind(4, (*EVENTS, "job"), ("for all", "for all", "for machines", "answers lost"), True),
    "full disk": Kind(3, (*EVENTS, "job"), ("the machine's", "the launcher's", "the store's"), True),
    "second command": Kind(4, EVENTS, ("run", "watch", "destroy", "reap")),
}
KILLS = ("launcher killed", "engine killed", "machine killed", "computer lost")


@dataclass(frozen=True)
class Fault:
    kind: str
    variant: str
    event: str
    occurrence: int  # of the event, from 1
    share: float  # of the phase that the event begins
    seconds: int  # how long it lasts, if it does
    times: int  # how many requests it hits, if it counts them
    delay: float = 0  # in seconds, for a scripted fault that must meet the job at one point

    def __str__(self):
        lasting = f" for {self.seconds} s" if KINDS[self.kind].lasts else ""
        variant = f" ({self.variant})" if self.variant else ""
        return f"{self.kind}{variant}{lasting}, {self.share:.0%} into `{self.event}` {self.occurrence}"


@dataclass(frozen=True)
class Scenario:
    seed: int
    provider: str
    faults: tuple
    market: str
    unattended: bool  # the machine gets no credential to end its own bill, where it needs one
    shared_state: bool  # Pulumi's state is in a bucket
    quirk: int  # chooses among the ways in which a site may behave
    pause: int  # seconds from the launcher's end to the last command
    last: str  # reap or destroy
    plan: Plan
    has_large_files: bool = False  # in process: every file is slow to upload, and too large to copy aside

    def __str__(self):
        faults = "; ".join(map(str, self.faults))
        where, end = f"{self.provider} {self.market}", f"{self.last} after {self.pause} s"
        return f"seed {self.seed}, {where}, {self.plan.words}: {faults}; {end}"


def draw(seed, site, stage):
    """`site` and `stage` say what cannot happen to them. On the real engine a kill is always among it."""
    dice = random.Random(seed)
    barred = {*site.spared, *stage.spared, *(site.spared_when_real if stage.is_real else ())}
    kinds = [name for name in KINDS if name not in barred]
    chosen = dice.choices(kinds, [KINDS[name].weight for name in kinds], k=dice.choice(stage.fault_counts))
    if stage.is_real:
        chosen[0] = dice.choice([name for name in KILLS if name in kinds])
        others = [name for name in kinds if name not in KILLS]
        chosen.append(others[sum(divmod(seed, 8)) % len(others)])  # in turn, or so few seeds would miss some
    faults, machines = [], 1
    for name in chosen:
        kind = KINDS[name]
        variant = dice.choice([one for one in kind.variants if (name, one) not in barred])
        on_machine = (name, variant) == ("full disk", "the machine's")
        events = _ON_A_MACHINE if on_machine else kind.events
        if stage.is_real and not faults:  # these seeds are too dear for a kill that finds nothing at stake
            events = [event for event in events if event in ("up", "boot", "job")]
        elif stage.is_real and "job" in events and len(faults) == len(chosen) - 1:
            events = ["job"]
        event = dice.choice(events)
        occurrence = 1 if event in ("start", "destroy") else dice.randint(1, machines)
        share = 0 if name == "create timed out" else round(dice.random(), 2)
        seconds, times = dice.choice(stage.outages), dice.choice((1, 1, 2, 3, 6, 20))
        faults.append(Fault(name, variant, event, occurrence, share, seconds, times))
        machines += name in ("machine killed", "reclaim") and event != "saving"
    spot = "spot" in site.markets and ("reclaim" in chosen or dice.random() < 0.3)
    return Scenario(
        seed=seed,
        provider=site.name,
        faults=tuple(faults),
        market="spot" if spot else "on-demand",
        unattended=dice.random() < 0.25,
        shared_state=dice.random() < 0.4,
        quirk=dice.randrange(6),
        pause=dice.choice(stage.pauses),
        last=dice.choice(("reap", "destroy")),
        plan=plans.draw_plan(seed, stage.pace),
        has_large_files=dice.random() < 0.25,
    )


def draw_kills(seed):
    """A more varied job, whose machines go with and without notice. Nothing else goes wrong."""
    dice, is_long = random.Random(f"kills {seed}"), seed % 8 == 7
    plan = plans.draw_plan(seed, plans.LONG if is_long else plans.VARIED)
    faults = []
    for start in range(1, 1 if is_long else dice.randint(2, 4)):  # a long job shows how soon it is stored
        kind, share = dice.choice(("machine killed", "reclaim")), round(dice.random() / start, 2)
        faults.append(Fault(kind, "", "job", start, share, 0, 1))
    return Scenario(
        seed, "gcp", tuple(faults), "spot", False, False, 0, 0, "destroy", plan, dice.random() < 0.4
    )
