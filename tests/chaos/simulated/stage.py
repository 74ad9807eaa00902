"""The first tier's stage."""

import contextlib
import itertools
import logging
import os
import random
import traceback
from datetime import UTC, datetime
from types import SimpleNamespace

import time_machine

from dayfly.errors import DayflyError
from dayfly.record import bundle, store, stores
from dayfly.record.snapshots import trees
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.commands import reap
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle
from dayfly.stacks.runs.start import open_run
from dayfly.trainer.agent.parameters import Thresholds
from tests.chaos import plans
from tests.chaos.simulated import waiting, wire
from tests.chaos.simulated.bucket import Bucket
from tests.chaos.simulated.disk import Disk
from tests.chaos.simulated.engine import Pulumi
from tests.chaos.simulated.machine import Booter
from tests.chaos.simulated.scheduler import Scheduler
from tests.chaos.sites.site import Trouble
from tests.chaos.stage import S3, Stage
from tests.clouds.kit.server import Server
from tests.minio import Minio

EPOCH = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


class Simulated(Stage):
    tier, seeds, is_real, spared, pace = "simulated", 1000, False, (), plans.USUAL
    fault_counts, outages, pauses = (1, 2, 2, 3, 3, 4, 5), (5, 20, 60, 200, 1000), (0, 0, 5, 40, 300, 4000)
    # In calls that change the store or reach a provider. Each counts twice: before and after its effect.
    phases = {"start": 30, "up": 40, "boot": 16, "job": 120, "saving": 50, "destroy": 24}
    patience, afterwards, began = 6 * 3600, 300, EPOCH

    def open(self, site, scenario):
        self.site, self._dice = site, random.Random(scenario.seed)
        clock = self.closing.enter_context(time_machine.travel(EPOCH, tick=False))
        self.last_of_all = self.closing.enter_context(contextlib.ExitStack())
        self.scheduler = Scheduler(EPOCH, clock.move_to)
        self._director, self.scheduler.on_switch = self.scheduler.current.process, self._enter
        self._director.computer = self._entered = self.computer
        self.closing.callback(random.setstate, random.getstate())
        random.seed(scenario.seed)  # botocore's pauses
        self.patch.setattr(trees, "secrets", SimpleNamespace(token_hex=lambda n: random.randbytes(n).hex()))
        waiting.install(self.patch, self.scheduler)
        wire.install(self.patch, self)
        self.bucket = Bucket(self, 0.4 if scenario.has_large_files else 0.03)
        self.disk, self.booter, self._inodes = Disk(self), Booter(self), itertools.count()
        self.thresholds = Thresholds(cheap_copy_bytes=0) if scenario.has_large_files else Thresholds()
        self.phases = self.phases | {"job": self.phases["job"] * scenario.plan.seconds / 50}
        self.patch.setattr(store, "connect", lambda *_, **__: self.bucket)
        self.patch.setattr(bundle, "of_dayfly", lambda: bundle.Bundle({}, 0))  # no machine unpacks it
        Pulumi(self)
        logging.disable(logging.WARNING)  # the stand-in engine prints a program's warnings
        self.closing.callback(logging.disable, logging.NOTSET)
        front = Server()  # it has no token service
        front.route("HEAD", "/{bucket}", lambda _, bucket: b"")
        self.s3 = S3(front, Minio(front.url), "records", ("machine-key", "machine-secret"))
        if scenario.shared_state:
            site.set_env(PULUMI_BACKEND_URL="s3://state?region=us-east-1", PULUMI_CONFIG_PASSPHRASE="chaos")
        site.open()
        self.closing.callback(self.scheduler.close)
        self.spec = self.job(site, scenario, "train")

    def now(self):
        return self.scheduler.now

    def sleep(self, seconds):
        self.scheduler.sleep(seconds)

    def after(self, seconds, action):
        self.scheduler.after(seconds, lambda: (self.scheduler.stir(), action()))

    def wait(self, condition, seconds):
        give_up = self.now() + seconds
        while not condition() and self.now() < give_up:
            self.scheduler.poll(min(1, give_up - self.now()))
        return condition()

    def meanwhile(self, action):
        self.scheduler.thread(action, self._director)

    def keep_doing(self, action):
        self.scheduler.before_each_wait.append(action)

    @contextlib.contextmanager
    def call(self, seconds, counts=True):
        """Another thread may run, or a fault strike, both before and after the call takes effect."""
        self.count(counts)
        self.sleep(seconds * self._dice.random())
        yield
        self.count(counts)
        self.sleep(seconds * self._dice.random())

    def date(self, path):
        os.utime(path, (self.now(), self.now()))

    def keep_inode(self, path):
        """Whether the next new file would get its number depends on all else that runs on this computer."""
        os.link(path, self.folder / f"inode-{next(self._inodes)}", follow_symlinks=False)

    def start(self, verb, run_id, flags):
        return Command(self, verb, run_id, flags)

    def engine_runs(self):
        return bool(self._engines())

    def lose_computer(self):
        super().lose_computer()
        self._entered = None

    def kill_engine(self, plugins_too=False):
        engines = self._engines()
        for process in engines:
            self.scheduler.kill(process)
        for process in list(self.scheduler.processes.values()) if plugins_too else ():
            if process.kind == "renewer":
                self.scheduler.kill(process)
        return bool(engines)

    def fail_store(self, variant):
        whom = {
            "for all": None,
            "for machines": lambda _, on_machine: on_machine,
            "answers lost": lambda is_put, _: is_put,
            "the store's": lambda is_put, _: is_put,
        }
        self.bucket.troubles.append(Trouble(after=variant == "answers lost", when=whom[variant]))
        return self.bucket.troubles[-1]

    def fill_disk(self, variant, guest):
        if variant == "the store's":
            return self.fail_store(variant)
        where = guest if variant == "the machine's" else self.computer
        self.disk.troubles.append(Trouble(when=lambda one: one.computer is where and one.kind != "director"))
        return self.disk.troubles[-1]

    def crashes(self):
        return self.scheduler.crashes

    def speaker(self):
        process = self.scheduler.current.process
        return "" if self.scheduler.in_timer else f"{process.kind} {process.pid % 1000}"

    def _engines(self):
        return [one for one in self.scheduler.processes.values() if one.kind == "engine" and one.alive]

    def _enter(self, process):
        if process.computer is not self._entered and process.computer.home:
            self._entered = process.computer
            os.environ["DAYFLY_HOME"] = str(process.computer.home)


class Command(Reporter):
    """What the `dayfly` command calls, without Click and the display."""

    def __init__(self, stage, verb, run_id, flags):
        self.stage, self.verb, self.run_id, self.flags = stage, verb, run_id, flags
        self.named, self.said, self._lifecycle = [], "", None
        self._process = stage.scheduler.spawn("launcher", self._main, stage.computer)

    @property
    def running(self):
        return self._process.alive

    def kill(self):
        self.stage.scheduler.kill(self._process)

    def interrupt(self):
        if self._lifecycle:
            (self._lifecycle.detach if self.verb == "watch" else self._lifecycle.cancel).set()
        return bool(self._lifecycle)

    def note(self, text):
        self.stage.log(f"says: {text}")

    def _main(self):
        try:
            self._reap() if self.verb == "reap" else self._drive()
        except (DayflyError, OSError) as error:
            self.said = f"error: {error}"
        except Exception:
            self.stage.scheduler.crashes.append(f"`{self.verb}` crashed: {traceback.format_exc(-3)}")
        self.stage.log(f"`{self.verb}` ends with {self.said}")

    def _drive(self):
        if self.verb == "run":
            plan = make_plan(load(self.stage.spec)).preflight(self.stage.site.scenario.unattended)
            record = open_run(plan, self.run_id, False, self)
        else:
            record = stores.RunRecord(self._store(), self.run_id)
            assert record.run
        self._lifecycle = lifecycle = Lifecycle(record, self)
        receipt = (
            lifecycle.destroy("--discard" in self.flags) if self.verb == "destroy" else lifecycle.watch()
        )
        self.named = [leftover.id for leftover in receipt.leftovers]
        self.said = f"{receipt.status} {receipt.reason} {receipt.detail} {receipt.leftovers}"

    def _reap(self):
        lines = reap.reap(self._store(), self, [self.stage.site.name])
        self.named = [line.id for line in lines if line.verdict in ("kept", "failed")]
        self.said = "; ".join(f"{line.verdict} {line.kind} {line.id}: {line.why}" for line in lines)

    def _store(self):
        return store.Store(stores.resolve(Location(**self.stage.site.storage())))
