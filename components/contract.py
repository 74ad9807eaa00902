"""What a provider must do (`Provider`, `Inventory`), and what it may do (`Storage`, `LivePrices`)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from dayfly.components.model import BucketRequest, Finding, JobRequest, Options, Terms, Traits
from dayfly.errors import Refusal, UsageError
from dayfly.market import catalog
from dayfly.market.listing import Answer, Listing, Wanted
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec, Location

if TYPE_CHECKING:
    from dayfly.components.machine import Machine, MachineArgs
    from dayfly.components.provider_settings import Carried, ProviderSettings
    from dayfly.components.tags import FoundMachine
    from dayfly.plan.attempt_end import MachineStatus
    from dayfly.record.formats import AttemptRequest, Leftover


class Provider(ABC, Generic[Options]):
    """Each folder's provider.py has one subclass. Only the abstract methods are required.

    A subclass imports most of its folder inside its methods, so that a command that only reads a job or the
    catalog starts quickly and loads no client library.
    """

    traits: ClassVar[Traits]
    options: type[Options]
    """The model of the job's `options.NAME`."""

    @abstractmethod
    def offers(self, job: JobRequest[Options]) -> list[Offer]:
        """Single machines that fit, in any order. Raises UsageError or NoOfferError to say why none does."""

    @abstractmethod
    def terms(self, job: JobRequest[Options], offer: Offer) -> Terms:
        """What a preview says about this offer."""

    @abstractmethod
    def check(self, job: JobRequest[Options] | None, offer: Offer | None) -> list[Finding]:
        """Checks credentials, rights and quota, at no cost. A failure is a finding, not an exception."""

    @abstractmethod
    def preflight(self, job: JobRequest[Options], offer: Offer) -> None:
        """Runs just before a launch, and raises UsageError for missing or wrong credentials."""

    @abstractmethod
    def machine(self, args: MachineArgs[Options]) -> Machine:
        """Inside a Pulumi program: declares the instance, its OS volume and its startup script."""

    @abstractmethod
    def inventory(self) -> Inventory:
        """The part that finds and removes machines without Pulumi's state."""

    @abstractmethod
    def recovery_offers(self, job: JobRequest[Options], kept: AttemptRequest) -> list[Offer]:
        """On-demand machines that could read this attempt's kept volume, priced without that volume."""

    # For a provider that sells GPUs.

    def has_credentials(self) -> bool:
        """Whether this computer has a login for it, right or wrong. It makes no request."""
        return True

    def account(self, offer: Offer) -> dict[str, str]:
        """What a launch adds to `Offer.place`, so that the inventory can tell if it asks another account."""
        return {}

    def carry(self, given: ProviderSettings, spec: JobSpec, rents: bool, stores: bool) -> Carried:
        """Required with a Pulumi plugin: what a job takes over from the program's own Pulumi provider.

        `rents` and `stores` say whether the job may have a machine here, and whether it has a bucket.
        It makes no request, and raises UsageError for a setting that teardown could not follow.
        """
        raise NotImplementedError

    def refusal(self, engine_output: str) -> Refusal | None:
        """Why a Pulumi plugin's create failed, if that makes another offer worth trying.

        It is only for the vendor's and the plugin's own words. An error that dayfly raises has a `code`.
        """
        return None

    def unpriced_terms(self, job: JobRequest[Options]) -> Terms:
        """The terms of any of its machines, for when `offers` raises UnpricedError."""
        return self.terms(job, Offer(provider=self.traits.name, region="", instance_type="", rates={}))

    def listed(self, wanted: Wanted) -> Sequence[Listing]:
        """What it can offer according to the catalog. It makes no request."""
        return catalog.listings(self.traits.name)

    def live_prices(self) -> LivePrices:
        """Required if `traits.sells_gpus`."""
        raise NotImplementedError

    # For a provider that has buckets or lets ssh in.

    def storage(self) -> Storage:
        hint = "Set `storage` to a bucket of any S3 service, or run `dayfly setup` for another provider."
        return NoBuckets(f"dayfly makes no bucket on {self.traits.name}", hint)

    def ssh_destination(self, offer: Offer) -> list[str] | None:
        """ssh's arguments, for a host that the user's own config and known hosts cover."""
        return None

    def ssh_user(self, job: JobRequest[Options]) -> str:
        """The login for `dayfly ssh`. Raises UsageError unless the job let ssh in."""
        hint = "`dayfly logs RUN -f` follows the job."
        raise UsageError(f"`{self.traits.name}` machines have no ssh", hint)


class Inventory(ABC):
    """Finds and removes our machines through the provider's API. If in doubt, it raises ProviderError."""

    remembers_seconds: ClassVar[float] = 0
    """For how long after a machine's end `status_of` is sure to show that there was one."""

    @abstractmethod
    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        """None only if the provider knows neither a machine nor a volume of this attempt."""

    @abstractmethod
    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        """Starts to remove each part of the attempt that bills, and a kept volume only with `discard`.

        It is called again, also after an error, until `status_of` shows it gone or kept. If a volume is
        attached to any other machine, it raises ProviderError and does not delete the volume.
        """

    @abstractmethod
    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        """Every attempt of this installation that left something which bills or holds a credential.

        It looks wherever it can, and also in the places of the `known` offers, which come from records.
        Raises UsageError if this computer has no credentials for the provider, or wrong ones.
        """

    @abstractmethod
    def keep(self, request: AttemptRequest, run_id: str) -> None:
        """Tags the attempt's volume to be kept, if it still has one, and names it after the run."""

    def other_accounts(self, storage: Location, launched: Sequence[Offer]) -> list[Offer]:
        """For `find_all`: offers that lead it to each account which the storage or these launches name."""
        return []

    def ended_at(self, request: AttemptRequest, instance_id: str) -> datetime | None:
        """When a machine's bill ended, for a provider that reports this only in a log. Asked at teardown.

        `instance_id` is the attempt's name if no launcher has seen the machine.
        """
        return None

    def leftovers(self, request: AttemptRequest) -> list[Leftover]:
        """Free resources that hold credentials and are still there after a teardown has failed."""
        return []

    def remove_free_resources(self, request: AttemptRequest) -> None:  # noqa: B027
        """Removes free resources that a killed engine may have lost track of, such as a role or a key."""

    def remove_attempt_resources(self, request: AttemptRequest) -> None:
        """The same while the run goes on: it spares what the run's attempts share."""
        self.remove_free_resources(request)


class LivePrices(ABC):
    """What the provider sells now, for `dayfly gpus`.

    Each method runs in a thread, under a time limit. `wanted` only saves requests: the caller filters again.
    They raise UsageError for missing or wrong credentials, and ProviderError if nothing could be learnt.
    """

    @abstractmethod
    def stock(self, wanted: Wanted) -> Answer:
        """What is for sale now. Each listing has a `status`."""

    def prices(self, wanted: Wanted) -> Answer:
        """Today's list prices for the user's catalog, whether or not the machines are in stock.

        Each replaces the row of its instance type, region and market, or adds one. Other rows stay.
        """
        return Answer(tuple(replace(row, status=None) for row in self.stock(Wanted()).listings))


class Storage(ABC):
    """The provider's own bucket service."""

    makes_buckets: ClassVar[bool] = True
    """Whether `dayfly setup` can make a bucket there."""

    def needs_login(self, location: Location) -> bool:
        """Whether it is this provider's bucket and brings no login of its own. It makes no request."""
        return False

    def with_login(self, location: Location, options: Mapping[str, Any]) -> Location:
        """The bucket with the login that the job's `options.NAME` give, if they give one."""
        return location

    @abstractmethod
    def region_of(self, location: Location) -> str | None:
        """The region that a bucket is in, or None if the bucket is not this provider's."""

    @abstractmethod
    def download_usd_gb(self, bucket: Location) -> Decimal:
        """What it charges for each GB that this bucket sends to another provider; 0 unless it is its own."""

    @abstractmethod
    def plan_bucket(self, request: BucketRequest) -> Location:
        """Checks the request, and says where the bucket will be."""

    @abstractmethod
    def declare_bucket(self, request: BucketRequest) -> None:
        """Inside a Pulumi program: declares a private bucket that expires abandoned uploads."""


class NoBuckets(Storage):
    """For a provider on which dayfly makes no bucket. `dayfly setup` fails with this message."""

    makes_buckets = False

    def __init__(self, what: str, hint: str) -> None:
        self._error = UsageError(what, hint)

    def region_of(self, location: Location) -> str | None:
        return None

    def download_usd_gb(self, bucket: Location) -> Decimal:
        return Decimal(0)

    def plan_bucket(self, request: BucketRequest) -> Location:
        raise self._error

    def declare_bucket(self, request: BucketRequest) -> None:
        raise self._error
