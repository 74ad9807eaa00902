"""What all training loops share: the optimizer and its schedule, metrics, checkpoints and SIGTERM.

    with Loop(model, facts) as loop:
        while loop.running():
            for rows in loop.passes(batch):
                loop.backward(these_rows_share_of_the_loss)
            loop.step(rows=..., tokens=...)

Leaving the block writes the outputs.
"""

import contextlib
import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import torch

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import checkpoints, export, row_order
from dayfly.trainer.recipes.checkpoints import Checkpoints, Position
from dayfly.trainer.recipes.distributed import STOPPED
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.packing import Example
from dayfly.trainer.recipes.save_timer import SaveTimer

_QUIET_SECONDS = 30  # the longest without a line in the log, if steps are shorter


class Stopped(Exception):
    """One of the processes got SIGTERM."""


class Loop:
    def __init__(self, model: Model, facts: Mapping[str, object], curve: str = "loss") -> None:
        """`facts` about the data go on the card. The metrics `curve` and `eval_<curve>` are plotted."""
        self.model, self.world, self.settings = model, model.world, model.settings
        self._facts, self._curve = facts, curve
        self._optimizer = torch.optim.AdamW(model.weights.values(), weight_decay=0, fused=True)
        self._checkpoints = Checkpoints(model, self._optimizer)
        checkpoints.seed(self.settings.seed, self.world)
        self.at, self._history = self._checkpoints.load() or (Position(), [])
        self.metrics: dict[str, float] = {}  # the newest of each
        for line in self._history:
            self.metrics |= json.loads(line)
        if self.at.step:
            self.world.say(f"resuming after step {self.at.step}")
        position = {"step": self.at.step, "total_steps": self.settings.max_steps}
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

    def __enter__(self) -> Self:
        self._handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_signalled", True))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is Stopped:
                self.save()
            # Writing a whole model as well could cost the checkpoint its time to upload.
            if is_exported := kind is None or (kind is Stopped and self.settings.tuning == "lora"):
                export.weights(self.model, self._facts, self.metrics | {"step": self.at.step})
            if self.world.leads and self._history:
                export.history(self._history, self._curve)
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
        steps_left = self.settings.max_steps - self.at.step
        is_done, pace = steps_left <= 0, self.at.seconds / max(self.at.step, 1)
        if is_done:
            self.save()
        elif self.world.any(self.world.leads and self._timer.is_due(time.monotonic(), pace, steps_left)):
            self.save()
            self._say_interval()
        self._began = time.monotonic()
        return not is_done

    @property
    def evaluation_is_due(self) -> bool:
        """Whether to evaluate now. The recipe itself evaluates after the last step."""
        every = self.settings.eval_steps
        return bool(every and self.at.step % every == 0 and self.at.step < self.settings.max_steps)

    def heed_sigterm(self) -> None:
        """Leaves the `with` block if any process got SIGTERM. A step that is under way is abandoned."""
        if self.world.any(self._signalled):
            raise Stopped

    def passes(self, batch: Sequence[Example]) -> Iterator[list[Example]]:
        """This process's part of a batch that all of them hold. A pass may be empty, but must still run."""
        lengths = [len(row.tokens) for row in batch]
        by_rank = row_order.micro_batches(batch, lengths, self.world.size, self.settings.micro_batch_size)
        return self.own_passes(by_rank[self.world.rank])

    def own_passes(self, parts: Sequence[list[Example]]) -> Iterator[list[Example]]:
        """Every process must have the same number of passes. Gradients are exchanged in the last one."""
        for number, rows in enumerate(parts, 1):
            self.heed_sigterm()
            with self.model.accumulating() if number < len(parts) else contextlib.nullcontext():
                yield rows

    def backward(self, share: torch.Tensor) -> None:
        """The shares of all passes of all processes add up to the step's loss."""
        self._loss += share.detach()
        torch.autograd.backward(share * self.world.size)  # DDP and FSDP average

    def step(self, rows: int, tokens: int, **metrics: float) -> None:
        """Updates the weights. The counts and the metrics are totals over all processes."""
        at, steps = self.at, self.settings.max_steps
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
        at.step, at.rows, at.tokens = at.step + 1, at.rows + rows, at.tokens + tokens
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
