"""The one offer of `ssh`: the user's host, if it answers and can run the job."""

import os

from dayfly.components.model import NO_STORAGE, Finding, JobRequest
from dayfly.components.ssh.api import Answer, Host, UnreachableError
from dayfly.components.ssh.inventory import GONE, is_gone
from dayfly.components.ssh.options import HostOptions
from dayfly.errors import NoOfferError, ProviderError, UsageError
from dayfly.market.cost import GB
from dayfly.market.offer import Offer
from dayfly.spec.units import format_bytes


def the_host(job: JobRequest[HostOptions]) -> Offer:
    options = job.options
    offer = Offer(provider="ssh", region=options.host, instance_type="ssh", rates={"compute": options.rate})
    if job.offline:
        return offer.model_copy(update={"place": {"folder": options.folder}})
    if is_gone(Host(options)):
        raise UsageError(f"{GONE} says that {options.host} is gone", "Unset it to launch there.")
    try:
        facts = Host(options).ask("describe")
    except UnreachableError as error:
        raise NoOfferError(error.what, error.hint) from None  # so that the next provider is tried
    except ProviderError as error:
        raise UsageError(error.what, error.hint) from None
    for finding in fitness(job, facts):
        finding.require()
    place = Host(options.model_copy(update={"folder": facts["folder"]}), facts["identity"]).place
    return offer.model_copy(update={"gpu_count": len(facts["gpus"].splitlines()), "place": place})


def fitness(job: JobRequest[HostOptions], facts: Answer) -> list[Finding]:
    return [_system(job, facts), _folder(job, facts)]


def _system(job: JobRequest[HostOptions], facts: Answer) -> Finding:
    options = job.options
    if missing := facts["missing"].split():
        return Finding("system", False, f"{options.host} lacks {', '.join(missing)}", "Install them there.")
    needs_our_uv = job.storage != NO_STORAGE and not (facts["python"] or os.environ.get("DAYFLY_UV_URL"))
    if facts["processor"] != "x86_64" and needs_our_uv:
        remedy = "Set DAYFLY_UV_URL and DAYFLY_UV_SHA256 to a build of uv for it."
        return Finding("system", False, f"{options.host} is {facts['processor']}, not x86_64", remedy)
    return Finding("system", True, f"Linux on {facts['processor']}")


def _folder(job: JobRequest[HostOptions], facts: Answer) -> Finding:
    where, remedy = f"{job.options.host}:{facts['folder']}", "Set `options.ssh.folder` to another folder."
    if "writable" not in facts:
        return Finding("folder", False, f"you cannot write to {where}", remedy)
    free, wanted = int(facts["free_kb"] or 0) * 1024, max((job.spec.disk or 0) * GB, job.input_bytes)
    detail = f"{where} has {format_bytes(free)} free"
    if free < wanted:
        return Finding("folder", False, f"{detail}, and the job needs {format_bytes(wanted)}", remedy)
    return Finding("folder", True, detail)
