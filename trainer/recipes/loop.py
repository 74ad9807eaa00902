"""What all training loops share: the optimizer and its schedule, metrics, checkpoints and SIGTERM.

    def gradients(batch):
        for rows in loop.passes(batch):
            loop.backward(these_rows_share_of_the_loss)

    def step():
        loop.fitting(gradients, loop.feed.batch())
        loop.step(tokens=...)

    with Loop(model, data) as loop:
        loop.run(step, evaluate)

Leaving the block writes the outputs.
"""

import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import torch

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import checkpoints, export, memory, row_order
from dayfly.trainer.recipes.checkpoints import Checkpoints, Position
from dayfly.trainer.recipes.distributed import STOPPED
from dayfly.trainer.recipes.feed import Feed
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.row_store import Data
from dayfly.trainer.recipes.save_timer import SaveTimer

_QUIET_SECONDS = 30  # the longest without a line in the log, if steps are shorter


class Measured(Protocol):
    @property
    def length(self) -> int: ...


T = TypeVar("T")
Part = TypeVar("Part")
Rows = TypeVar("Rows", bound=Sized)
Result = TypeVar("Result")
Row = TypeVar("Row", bound=Measured)


class Stopped(Exception):
    """One of the processes got SIGTERM."""


class _OutOfMemoryElsewhere(Exception):
    """Another process has run out of memory."""


class Loop(Generic[T]):
    def __init__(self, model: Model, data: Data[T], curve: str = "loss") -> None:
        """The metrics `curve` and `eval_<curve>` are plotted."""
        self.model, self.world, self.settings = model, model.world, model.settings
        self._curve, self._pass_rows = curve, 0
        self._optimizer = torch.optim.AdamW(model.weights.values(), weight_decay=0, fused=True)
        self._checkpoints = Checkpoints(model, self._optimizer)
        checkpoints.seed(self.settings.seed, self.world)
        self.at, self._history = self._checkpoints.load() or (Position(), [])
        self.feed = Feed(data, self.settings, self.at)
        self.steps, trained = self.feed.coverage.steps, sum(one.numel() for one in model.weights.values())
        self.world.say(f"training {trained:,} weights on {self.feed}")
        self.metrics: dict[str, float] = {}  # the newest of each
        for line in self._history:
            self.metrics |= json.loads(line)
        if self.at.step:
            self.world.say(f"resuming after step {self.at.step}")
        position = {"step": self.at.step, "total_steps": self.steps}
        self._publish(json.dumps(self.metrics | position | ({"restored": True} if self.metrics else {})))
        self._random_state = checkpoints.random_state(self.world.device)
        self._loss = torch.zeros((), device=self.world.device)
        self._signalled, self._saved_step = False, self.at.step
        save_seconds = self._checkpoints.expected_seconds()
        self._said_at = self._began = time.monotonic()
        self._timer = SaveTimer(self.settings.checkpoint_seconds, save_seconds, self._began)
        if stop_time := os.environ.get("DAYFLY_STOP_TIME"):
            self._timer.stops_at = self._began + float(stop_time) - time.time()
        self._say_interval()
        self.report(**self.feed.over_long)

    def __enter__(self) -> Self:
        self._handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is Stopped:
                self.save()
            metrics = self.metrics | {"step": self.at.step, "total_steps": self.steps}
            # Writing a whole model as well could cost the checkpoint its time to upload.
            if is_exported := kind is None or (kind is Stopped and self.settings.has_adapter):
                export.weights(self.model, self.feed.facts, metrics)
            if self.world.leads and self._history:
                export.history(self._history, self._curve)
            if self.world.leads and kind is None and self.settings.merge:
                export.merged(self.model, self.feed.facts, metrics)
            if kind in (None, Stopped):
                self.world.wait()  # torchrun ends the leader once another has exited
            if kind is Stopped:
                holders = "checkpoint and adapter.zip hold" if is_exported else "checkpoint holds"
                if self._saved_step == self.at.step:
                    self.world.say(f"stopped; the {holders} the weights after step {self.at.step}")
                else:
                    self.world.say(f"stopped after step {self.at.step}, of which there is no checkpoint")
                self.world.wait()
                sys.exit(STOPPED)
        finally:
            if kind is not Stopped:
                signal.signal(signal.SIGTERM, self._handler)

    def running(self) -> bool:
        """Call it between steps. It saves when a save is due, and after the last step."""
        steps_left = self.steps - self.at.step
        is_done, pace = steps_left <= 0, self.at.seconds / max(self.at.step, 1)
        if is_done:
            self.save()
        elif self.world.any(self.world.leads and self._timer.is_due(time.monotonic(), pace, steps_left)):
            self.save()
            self._say_interval()
        self._began = time.monotonic()
        return not is_done

    def run(self, step: Callable[[], object], evaluate: Callable[[str], None]) -> None:
        """`evaluate` takes the suffix for its metrics' names."""
        if self.feed.held_out and not self.at.step:
            evaluate("_before")
        while self.running():
            step()
            every = self.settings.eval_steps
            if self.feed.held_out and every and self.at.step % every == 0 and self.at.step < self.steps:
                evaluate("")
        if self.feed.held_out:
            evaluate("")

    def heed_sigterm(self) -> None:
        """Leaves the `with` block if any process got SIGTERM. A step that is under way is abandoned."""
        if self.world.any(self._signalled):
            raise Stopped

    def fitting(self, work: Callable[[Part], Result], batch: Part) -> Result:
        """Does a step's or an evaluation's passes. If any process runs out of memory, all begin again.

        `work` must be safe to repeat, and make no collective call but through `passes` or `own_passes`.
        """
        model, random_state = self.model, checkpoints.random_state(self.world.device)
        while True:
            failure = None
            try:
                result = work(batch)
                self._meet(may_stop=False)
                return result
            except _OutOfMemoryElsewhere:
                pass
            except torch.OutOfMemoryError as error:
                if model.sharded:  # the others are waiting for this one's part of the weights
                    raise
                failure = self._pass_rows, str(error)
                self.world.sum(False, True)  # the others' next `_meet`
            rows, message = min(one for one in self.world.gather(failure) if one)
            if not (sizes := memory.smaller(model.sizes, rows, model.may_checkpoint)):
                raise torch.OutOfMemoryError(message)
            self.world.say(f"out of memory with a micro batch of {rows}; going on with {sizes}")
            model.resize(sizes)
            self._optimizer.zero_grad()
            self._loss.zero_()
            checkpoints.set_random_state(random_state, self.world.device)
            memory.release()

    def _meet(self, may_stop: bool) -> None:
        signalled, short = self.world.sum(self._signalled, False)
        if short:
            raise _OutOfMemoryElsewhere
        if signalled and may_stop:
            raise Stopped

    def passes(self, batch: Sequence[Row]) -> Iterator[list[Row]]:
        """This process's part of a batch that all of them hold. A pass may be empty, but must still run."""
        lengths = [row.length for row in batch]
        by_rank = row_order.micro_batches(batch, lengths, self.world.size, self.model.sizes.rows)
        return self.own_passes(by_rank[self.world.rank])

    def own_passes(self, parts: Sequence[Rows]) -> Iterator[Rows]:
        """Every process must have the same number of passes."""
        for rows in parts:
            self._meet(may_stop=True)
            self._pass_rows = len(rows)
            yield rows

    def backward(self, share: torch.Tensor) -> None:
        """The shares of all passes of all processes add up to the step's loss."""
        self._loss += share.detach()
        torch.autograd.backward(share * self.world.size)  # the gradients are averaged

    def step(self, tokens: int, same_batch: bool = False, **metrics: float) -> None:
        """Updates the weights. The counts and the metrics are totals over all processes."""
        at, steps = self.at, self.steps
        self.model.average_gradients()
        norm = torch.nn.utils.clip_grad_norm_(self.model.weights.values(), 1.0)
        grad_norm = (norm.full_tensor() if hasattr(norm, "full_tensor") else norm).item()
        (loss,) = self.world.sum(self._loss.item())
        for name, value in (("loss", loss), ("gradient", grad_norm)):
            if not math.isfinite(value):
                what = f"the {name} is {value} at step {at.step + 1}"
                raise DayflyError(what, "Lower `recipe.learning_rate`.")
        rate = self._optimizer.param_groups[0]["lr"] = self.settings.learning_rate * schedule(at.step, steps)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._loss.zero_()
        self._random_state = checkpoints.random_state(self.world.device)
        seconds, self._began = time.monotonic() - self._began, time.monotonic()
        at.step, at.tokens = at.step + 1, at.tokens + tokens
        if not same_batch:
            self.feed.advance()
        at.seconds += seconds
        at.usd += seconds / 3600 * float(os.environ.get("DAYFLY_HOURLY_USD", 0))
        speed, cost = at.tokens / at.seconds, at.usd / max(at.tokens, 1) * 1e6
        figures = {"tokens": at.tokens, "tokens_per_second": speed, "usd_per_million_tokens": cost}
        self.report(loss=loss, **metrics, grad_norm=grad_norm, learning_rate=rate, **figures)
        is_milestone = at.step % max(steps // 10, 1) == 0 or at.step == steps
        if is_milestone or self._began - self._said_at > _QUIET_SECONDS:
            self._said_at = self._began
            price = f"  ${cost:.3g} per million tokens" if cost else ""
            shown = f"{self._curve} {self.metrics[self._curve]:.4f}"
            self.world.say(f"step {at.step}/{steps}  {shown}  {speed:,.0f} tokens/s{price}")

    def report(self, **metrics: float) -> None:
        """Reports metrics. They are shown live, kept in checkpoints, and stored in metrics.jsonl."""
        self.metrics |= metrics
        self._history.append(json.dumps({"step": self.at.step, **metrics}))
        self._publish(self._history[-1])

    def _publish(self, line: str) -> None:
        if self.world.leads:
            with Path(os.environ["DAYFLY_METRICS_FILE"]).open("a") as file:
                print(line, file=file)

    def save(self) -> None:
        """Saves the last complete step. Every process must call this."""
        if self.at.step > self._saved_step:
            began = time.monotonic()
            if self._checkpoints.save(self.at, self._history, self._random_state):
                self._saved_step = self.at.step
            self._timer.saved(began, time.monotonic())

    def _say_interval(self) -> None:
        if (timer := self._timer).interval > timer.least_seconds:
            what = f"a checkpoint takes about {timer.save_seconds:,.1f} s"
            self.world.say(f"{what}, so they are at least {timer.interval:,.0f} s apart")


def schedule(done: int, steps: int) -> float:
    """The learning rate's factor. It rises for a tenth of the steps, and then falls."""
    warm_up = max(steps // 10, 1)
    return min((done + 1) / warm_up, (steps - done) / (steps - warm_up + 1))
