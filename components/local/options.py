"""A job's `options.local`."""

from decimal import Decimal

from dayfly.spec.section import Section
from dayfly.spec.units import Usd


class LocalOptions(Section):
    rate: Usd = Decimal(0)
    """USD an hour to book for this computer, and with `nodes` for each."""
