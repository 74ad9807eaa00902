"""The checks on machines and money. Each gives its findings in words, and none takes dayfly's word."""

import math
import os
from dataclasses import dataclass
from decimal import Decimal

ROUNDING_USD = Decimal("0.00005")  # a receipt's items have four decimals
API_FAULTS = {"500", "429", "api outage"}


def leaks(site, named, is_open):
    """`named` is what the command gave as leftovers. An open run may hold on to what is free."""
    kept, named = site.kept(), [*named, *map(os.path.realpath, named)]  # `local` names a link
    found = [f"{id} is kept, and not named" for id, name in kept.items() if not any(name in n for n in named)]
    left = {*site.meter.billing(), *([] if kept or is_open else map(str, site.everything()))}
    return found + [f"{id} is still there" for id in sorted(left - kept.keys())]


def run_twice(witness):
    return [
        f"a job started {second.started - first.started:.0f} s after another, which still ran"
        for index, first in enumerate(witness.lives)
        for second in witness.lives[index + 1 :]
        if first.run_id == second.run_id and second.started < (first.ended or math.inf)
    ]


@dataclass(frozen=True)
class Bill:
    gap: Decimal  # the receipts less the meter
    increments: Decimal  # one for each machine, and the rounding
    unseen: Decimal  # what undated machines cost after their last sign of life
    hourly: Decimal  # of the dearest item

    @property
    def matches(self):
        return abs(self.gap) <= self.increments

    @property
    def is_explained(self):
        return -self.unseen - self.increments <= self.gap <= self.increments

    @property
    def seconds(self):
        return float(self.gap / self.hourly * 3600) if self.hourly else 0.0


def bill(site, witness, receipts):
    meter, undated = site.meter, site.undated()
    if not site.stage.is_real and not {fault.kind for fault in site.scenario.faults} & API_FAULTS:
        undated = undated - site.logged(witness)
    increments = sum(item.hourly * item.increment / 3600 + ROUNDING_USD for item in meter.items)
    unseen = Decimal(0)
    for machine in (item for item in meter.items if item.kind == "compute" and item.id in undated):
        end = machine.stopped or witness.now()
        seen = max((at for at in witness.signs_of_life if int(machine.started) <= at <= end), default=None)
        for item in meter.items:
            if item.stopped is not None and abs(item.stopped - end) < 1:  # its volume and its address too
                unseen += item.usd(end) if seen is None else item.hourly * Decimal(end - seen) / 3600
    gap = sum(receipt.cost.total_usd for receipt in receipts) - meter.total()
    dearest = max((item.hourly for item in meter.items), default=0)
    return Bill(gap, increments, unseen, dearest)
