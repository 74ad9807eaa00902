"""`dayfly gpus` in this process, and the offers that a job would get, to hold against it."""

import contextlib
import io
import json
from dataclasses import dataclass

import pytest

from dayfly.cli.main import main
from dayfly.components import registry
from dayfly.components.model import JobRequest
from dayfly.spec.load import load
from dayfly.spec.model import Location


@dataclass
class Printed:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def rows(self, *fields):
        return [tuple(row[field] for field in fields) for row in self.json]


def gpus(*arguments, expect=0):
    """A live view asks every provider unless it is given --provider, so give one that is emulated."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main(["gpus", *arguments])
    printed = Printed(out.getvalue(), err.getvalue())
    assert exited.value.code == expect, printed
    return printed


def cheapest_offer(name, gpu):
    provider = registry.provider(name)
    spec = load({"provider": name, "gpu": gpu, "run": "true"}).spec
    offers = provider.offers(JobRequest(spec, provider.options(), Location(url="s3://records")))
    return min(offers, key=lambda offer: offer.hourly_usd)
