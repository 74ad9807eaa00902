"""When a timed checkpoint is due, so that saving takes under a tenth of the time."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_TRAINING_PER_SAVE = 12  # 9 would leave no room for a save that takes longer than the one before
_BLOCK_BYTES, _BLOCKS = 2**22, 64


@dataclass
class SaveTimer:
    least_seconds: float  # between saves, as the recipe asks
    save_seconds: float  # that the next save should take
    saved_at: float

    @property
    def interval(self) -> float:
        return max(self.least_seconds, _TRAINING_PER_SAVE * self.save_seconds)

    def is_due(self, now: float, seconds_left: float) -> bool:
        """The save after the last step needs its share of training too."""
        is_near_end = seconds_left < _TRAINING_PER_SAVE * self.save_seconds
        return now - self.saved_at >= self.interval and not is_near_end

    def saved(self, began: float, ended: float) -> None:
        self.save_seconds, self.saved_at = ended - began, ended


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
