"""When a checkpoint is due: so that saving takes under a tenth of the time, and before the time limit."""

import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_TRAINING_PER_SAVE = 12  # 9 would leave no room for a save that takes longer than the one before
_SAVES_PER_UPLOAD = 2
_BLOCK_BYTES, _BLOCKS = 2**22, 64


@dataclass
class SaveTimer:
    least_seconds: float  # between saves, as the recipe asks
    save_seconds: float  # that the next save should take
    saved_at: float
    stops_at: float = math.inf  # when the machine's time limit ends the job

    def __post_init__(self) -> None:
        self._began, self._spent = self.saved_at, 0.0

    @property
    def interval(self) -> float:
        return max(self.least_seconds, _TRAINING_PER_SAVE * self.save_seconds)

    @property
    def last_call(self) -> float:
        """When the last save before the time limit must begin. A large one cannot wait for SIGTERM."""
        spare = self.stops_at - self._began - self.save_seconds
        # Where time is too short for the upload as well, training still gets a third of it.
        return self._began + max(spare - _SAVES_PER_UPLOAD * self.save_seconds, spare / 3)

    def is_due(self, now: float, step_seconds: float, steps_left: int) -> bool:
        """In a short run, a save is put off if it and the one after the last step would pass the tenth."""
        last_chance = self.last_call - step_seconds
        if now > last_chance and not (self._spent and self.saved_at > last_chance):
            return True
        both, seconds_left = 2 * self.save_seconds, steps_left * step_seconds
        is_affordable = self._spent + both < (now - self._began + seconds_left + both) / 10
        return now - self.saved_at >= self.interval and is_affordable

    def saved(self, began: float, ended: float) -> None:
        self.save_seconds, self.saved_at = ended - began, ended
        self._spent += self.save_seconds


def seconds_to_write(size: int, folder: Path) -> float:
    """Judged by a sample, since disks differ tenfold. 0 for a size that is not worth a sample."""
    if size <= _BLOCK_BYTES * _BLOCKS:
        return 0
    block, began = os.urandom(_BLOCK_BYTES), time.monotonic()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines([block] * _BLOCKS)
            file.flush()
            os.fsync(file.fileno())  # a large checkpoint does not fit in the page cache
    except OSError:
        return 0  # the first save will report it
    return (time.monotonic() - began) * size / (_BLOCK_BYTES * _BLOCKS)
