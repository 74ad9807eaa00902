"""Puts the scheduler behind every way in which dayfly and the emulators wait."""

import concurrent.futures
import fcntl
import functools
import importlib
import pkgutil
import sys
import threading
import time

import dayfly

_LOCKS = (type(threading.Lock()), type(threading.RLock()))


class Like:
    """A module with some of its names replaced."""

    def __init__(self, module, **names):
        self.__dict__.update(names, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)


class Inline(concurrent.futures.ThreadPoolExecutor):
    """Works in the caller's thread, so the order is the same each time."""

    def submit(self, function, /, *arguments, **more):
        future = concurrent.futures.Future()
        try:
            future.set_result(function(*arguments, **more))
        except Exception as error:
            future.set_exception(error)
        return future


class Event:
    def __init__(self, scheduler):
        self.scheduler, self._is_set, self._waiting = scheduler, False, []

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        for task in self._waiting:
            self.scheduler.rouse(task)

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        if not self._is_set:
            self._waiting.append(task := self.scheduler.current)
            self.scheduler.sleep(None) if timeout is None else self.scheduler.poll(timeout)
            self._waiting.remove(task)
        return self._is_set


class Lock:
    """Re-entrant. A dead process holds none."""

    def __init__(self, scheduler):
        self.scheduler, self._holder, self._depth = scheduler, None, 0

    def acquire(self, blocking=True, timeout=-1):
        task, give_up = self.scheduler.current, self.scheduler.now + timeout
        while self._depth and self._holder is not task and self._holder.process.alive:
            if not blocking or (timeout >= 0 and self.scheduler.now >= give_up):
                return False
            self.scheduler.sleep(0.1)
        self._holder, self._depth = task, self._depth + 1 if self._holder is task else 1
        return True

    def release(self, *_):
        self._depth -= 1

    __enter__, __exit__ = acquire, release


class Thread:
    def __init__(self, scheduler, target, args=(), kwargs=None, daemon=None, name=None):
        self.scheduler, self._done = scheduler, Event(scheduler)
        self._target = functools.partial(target, *args, **kwargs or {})

    def start(self):
        self.scheduler.thread(self._run)

    def join(self, timeout=None):
        self._done.wait(timeout)

    def is_alive(self):
        return not self._done.is_set()

    def _run(self):
        try:
            self._target()
        finally:
            self._done.set()


class Timer:
    """For the emulators."""

    def __init__(self, scheduler, interval, function, args=(), kwargs=None):
        self.scheduler, self._interval = scheduler, interval
        self._action = functools.partial(function, *args, **kwargs or {})

    def start(self):
        self.scheduler.after(self._interval, lambda: self._action and self._action())

    def cancel(self):
        self._action = None


def install(patch, scheduler):
    files = {}

    def wait(futures, timeout=None):
        done = Event(scheduler)
        for future in futures:
            future.add_done_callback(lambda _: all(one.done() for one in futures) and done.set())
        done.wait(timeout)
        return concurrent.futures.wait(futures, 0)

    def flock(file, _operation):
        while (held := files.get(file.name)) and not held[0].closed and held[1].alive:
            scheduler.poll(0.1)
        files[file.name] = file, scheduler.current.process

    def sleep(seconds):
        if seconds:
            scheduler.poll(seconds)

    kinds = {"Thread": Thread, "Event": Event, "Lock": Lock, "RLock": Lock}
    in_emulators = {
        id(time): Like(time, sleep=sleep, monotonic=lambda: scheduler.now, thread_time=lambda: 0),
        id(threading): Like(threading, Timer=functools.partial(Timer, scheduler)),
        id(concurrent.futures.ThreadPoolExecutor): Inline,
    }
    in_dayfly = in_emulators | {
        id(threading): Like(threading, **{n: functools.partial(k, scheduler) for n, k in kinds.items()}),
        id(concurrent.futures.wait): wait,
        id(fcntl): Like(fcntl, flock=flock),
    }
    _import_dayfly()
    for name, module in list(sys.modules.items()):
        if name.startswith(("dayfly.", "tests.clouds.", "botocore.endpoint")) and ".rig" not in name:
            stand_ins = in_dayfly if name.startswith("dayfly.") else in_emulators
            for key, value in list(vars(module).items()):
                if id(value) in stand_ins:
                    patch.setattr(module, key, stand_ins[id(value)])
                elif isinstance(value, _LOCKS):
                    patch.setattr(module, key, Lock(scheduler))


@functools.cache
def _import_dayfly():
    for package in ("components", "stacks", "record", "trainer.agent"):
        top = importlib.import_module(f"{dayfly.__name__}.{package}")
        for found in pkgutil.walk_packages(top.__path__, f"{top.__name__}."):
            if not found.name.endswith(("__main__", ".bucket")):
                importlib.import_module(found.name)
