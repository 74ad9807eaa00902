"""Tells a missing object from a forbidden one, in a store that answers 403 to both.

S3 does that to a caller who may not list, and Cloud Storage may. Taking a refusal for "missing" would start
training from nothing, so in doubt it stays a refusal.
"""

import re
import uuid
from collections.abc import Callable

from obstore import exceptions

_IN_EVERY_RUN = ("run.json", "code/agent.zip")
_ROUNDS = 8  # a new grant reaches a store's servers one by one, so one success proves little


class Absence:
    def __init__(self, head: Callable[[str], object]) -> None:
        self._head = head
        self._answers_404 = self._answers_403 = False  # for an object that is certain to be missing

    def explains_refusal(self, key: str) -> bool:
        """True if this key is refused both before and after an object under the same grant is read."""
        if self._answers_404 or not (run := re.match(r"runs/[^/]+/", key)):
            return False
        for _ in range(0 if self._answers_403 else _ROUNDS):
            if self._status(f"{run[0]}{uuid.uuid4().hex}") == 404:
                self._answers_404 = True
                return False
            if not self._has_rights(run[0]):
                return False
        self._answers_403 = self._has_rights(run[0])
        return self._answers_403 and self._status(key) != 200

    def _has_rights(self, run: str) -> bool:
        return any(self._status(run + name) == 200 for name in _IN_EVERY_RUN)

    def _status(self, key: str) -> int:
        try:
            self._head(key)
        except (FileNotFoundError, exceptions.NotFoundError):
            return 404
        except exceptions.PermissionDeniedError:
            return 403
        return 200
