"""Whose Pulumi lock may be broken."""

import os
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from dayfly.record.formats import Owner
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.engine import locks
from dayfly.stacks.engine.locks import Holder, Leases

OWNER = Owner(project="p", stack="s", name="s", backend="s3://state")
HERE = socket.gethostname()


@pytest.fixture
def leases(tmp_path):
    return Leases(OWNER, Store(Location(url=str(tmp_path))))


@pytest.fixture
def dead_pid():
    (process := subprocess.Popen(["true"])).wait()
    return process.pid


def age(leases, key, seconds):
    os.utime(leases.store.url(key), (time.time() - seconds,) * 2)


def test_holders_are_read_from_the_engines_refusal():
    output = "  s3://b/.pulumi/locks/x.json: created by ci@runner-7 (pid 41) at 2026-01-02T03:04:05Z\n"
    assert Holder.all_in(output) == [Holder("runner-7", 41, datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC))]


def test_a_lock_on_this_computer_is_broken_only_once_its_holder_is_dead(leases):
    engine = subprocess.Popen(["sleep", "600"])
    with leases.held(engine):
        age(leases, leases.key(holder := Holder(HERE, engine.pid)), 9999)
        assert leases.any_alive() and not leases.may_break([holder])
        engine.kill()
        engine.wait()
    assert leases.may_break([holder]) and not leases.any_alive()


@pytest.mark.parametrize("host", [HERE, "elsewhere"], ids=["a container of the same name", "another name"])
def test_a_lock_of_another_computer_is_broken_by_one_caller_when_its_lease_expires(leases, dead_pid, host):
    holder = Holder(host, dead_pid, datetime(2020, 1, 1, tzinfo=UTC))
    leases.store.put(leases.key(holder), b"another computer")
    age(leases, leases.key(holder), 60)
    assert not leases.may_break([holder])
    age(leases, leases.key(holder), 150)
    assert [leases.may_break([holder]) for _ in range(3)] == [True, False, False]
    age(leases, f"{leases.key(holder)}.broken", 150)
    assert [leases.may_break([holder]) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("minutes", "stale"), [(50, False), (70, True)])
def test_a_lock_with_no_lease_is_stale_after_an_hour(leases, minutes, stale):
    assert leases.may_break([Holder("elsewhere", 1, datetime.now(UTC) - timedelta(minutes=minutes))]) == stale


def test_a_lease_is_renewed_for_as_long_as_its_engine_lives(leases, monkeypatch):
    engine, renewals = subprocess.Popen(["sleep", "600"]), []

    def sleep(_seconds):
        renewals.append(leases.store.get("lease") is not None)
        leases.store.delete("lease")
        if len(renewals) == 3:
            engine.kill()
            engine.wait()

    monkeypatch.setattr(locks.time, "sleep", sleep)
    locks._renew(leases.store, "lease", engine.pid)
    assert renewals == [False, True, True] and leases.store.get("lease") is None
