"""What one launch of a `TrainingMachine` rents. Pulumi's state holds it, so a change must still read that."""

from datetime import timedelta
from decimal import Decimal

from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, Cost, Stored, now
from dayfly.spec.model import JobSpec


class Order(Stored):
    spec: JobSpec  # with only the regions and GPUs that the policies allow
    offer: Offer

    @property
    def max_hourly_usd(self) -> Decimal:
        """A rented machine may pass its quote, up to its bid or the user's limit."""
        most = self.offer.bid_usd or self.spec.limits.price
        return most if most and self.offer.gpu else self.offer.hourly_usd

    @property
    def most_usd(self) -> Decimal:
        """If it ends its own bill."""
        seconds = self.spec.limits.duration + self.offer.stop_lag_seconds
        return cost.machine_usd(self.offer.at_most(self.max_hourly_usd), seconds)

    @property
    def cost(self) -> Cost:
        return Cost(
            total_usd=cost.usd(0),
            hourly_usd=cost.usd(self.offer.hourly_usd),
            worst_case_usd=self.most_usd if self.offer.ends_itself else "unbounded",
            items=(),
        )

    def request(self, name: str, number: int) -> AttemptRequest:
        """For a launch that begins now."""
        limits, created_at = self.spec.limits, now()
        return AttemptRequest(
            attempt_id=1,
            number=number,
            offer=self.offer,
            name=name,
            created_at=created_at,
            start_by=created_at + timedelta(seconds=limits.queue if self.offer.queues else 0),
            work_seconds=limits.duration,
            life_seconds=limits.duration,
            limit="max_run_duration_reached",
            max_hourly_usd=self.max_hourly_usd,
        )
