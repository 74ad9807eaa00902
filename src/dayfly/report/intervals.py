"""Exact 95% confidence intervals. Reclaims are rare, and for none the normal approximation gives 0 to 0."""

import math
from collections.abc import Callable

_TAIL = 0.025


def poisson(events: int) -> tuple[float, float]:
    """Garwood's interval for the expected count."""

    def at_most(count: int, mean: float) -> float:
        return _sum_down(count, lambda k: k * math.log(mean) - mean - math.lgamma(k + 1))

    top = events + 10 * math.sqrt(events) + 10
    low = _falls_to(1 - _TAIL, lambda mean: at_most(events - 1, mean), top) if events else 0.0
    return low, _falls_to(_TAIL, lambda mean: at_most(events, mean), top)


def binomial(successes: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for the share."""

    def highest(count: int) -> float:
        def at_most(share: float) -> float:
            def log_term(k: int) -> float:
                ways = math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
                return ways + k * math.log(share) + (trials - k) * math.log1p(-share)

            return _sum_down(count, log_term)

        return 1.0 if count == trials else _falls_to(_TAIL, at_most, 1)

    return 1 - highest(trials - successes), highest(successes)


def _sum_down(last: int, log_term: Callable[[int], float]) -> float:
    """Sums the terms 0 to `last` of a distribution with one peak, and stops once they are negligible."""
    total, before = 0.0, -math.inf
    for k in range(last, -1, -1):
        if (now := log_term(k)) < min(before, -50):
            break
        total, before = total + math.exp(now), now
    return total


def _falls_to(level: float, falling: Callable[[float], float], top: float) -> float:
    low, high = 0.0, top
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > level else (low, middle)
    return (low + high) / 2
