"""Carries the settings of a program's own Pulumi providers into a job.

They become data in the spec, since `pulumi destroy` and dayfly's commands run no program.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi.runtime import config, rpc, settings
from pulumi.runtime.proto import resource_pb2

from dayfly.components import deferred, registry
from dayfly.components.provider_settings import Carried, ProviderSettings
from dayfly.record import stores
from dayfly.spec.model import JobSpec, Location


async def carried(spec: JobSpec, component: pulumi.Resource) -> tuple[JobSpec, bool]:
    """The spec in the account of the component's providers, and whether all their settings are known yet."""
    buckets, found, all_known = _buckets(spec), {}, True
    for name in registry.NAMES:
        provider = registry.provider(name)
        rents = name in spec.provider or "any" in spec.provider
        stores_there = any(map(provider.storage().needs_login, buckets))
        if provider.traits.extra_modules and (rents or stores_there):
            given = await _settings_of(name, component)
            if not rents or spec.regions:
                given.ignore("region")
            found[name] = provider.carry(given, spec, rents, stores_there)
            all_known &= given.is_known
    if all_known and not deferred.is_mocked():
        for one in found.values():
            await asyncio.to_thread(one.verify)
    return _with(spec, found), all_known


def providers_of(component: pulumi.Resource) -> list[pulumi.Resource]:
    """What tears down must depend on these, or a destroy may first delete a role that it has to assume."""
    return [one for name in registry.NAMES if (one := component.get_provider(f"{name}:index:Resource"))]


def is_secret_config(key: str) -> bool:
    return config.is_config_secret(key) or key in config.get_config_secret_keys_env()


def _buckets(spec: JobSpec) -> list[Location]:
    storage = spec.storage or stores.configured() or stores.saved_default()
    storage = storage and stores.resolve(storage, offline=True)
    inputs = (stores.resolve(source, storage, offline=True) for source in spec.inputs.values())
    return [place for place in (storage, *inputs) if place]


def _with(spec: JobSpec, found: Mapping[str, Carried]) -> JobSpec:
    """What the job says itself comes first, as on any resource."""
    options, tags = dict(spec.options), dict(spec.tags)
    for name, one in found.items():
        if one.options:
            options[name] = {**one.options, **options.get(name, {})}
        taken = {key.lower() for key in tags}  # to IAM and to Google, keys that differ in case are one
        tags |= {key: value for key, value in one.tags.items() if key.lower() not in taken}
    # `regions` holds for all of a job's providers, so one provider's region would rule out the others.
    regions = [found[name].region if name in found else None for name in spec.provider]
    named = spec.regions or (tuple(dict.fromkeys(filter(None, regions))) if all(regions) else ())
    return spec.model_copy(update={"options": options, "tags": tags, "regions": named})


async def _settings_of(package: str, component: pulumi.Resource) -> ProviderSettings:
    has_environment = not deferred.is_mocked()
    provider = component.get_provider(f"{package}:index:Resource")
    if provider is None:
        prefix = f"{package}:"
        keys = [key for key in {**config.get_config_env(), **config.CONFIG.get()} if key.startswith(prefix)]
        values = {key.removeprefix(prefix): config.get_config(key) for key in keys}
        secret = [key.removeprefix(prefix) for key in keys if is_secret_config(key)]
        given = ProviderSettings(f"the stack's `{prefix}` config", values, secret, (), has_environment)
        given.ignore("region", "zone")  # nearly every stack has one, for resources that need no GPU
        return given
    urn = await provider.urn.future() or ""
    state = await _state_of(urn)
    return ProviderSettings(
        f"the {package} provider `{urn.split('::', 3)[-1]}`",
        {name: rpc.unwrap_rpc_secret(value) for name, value in state.items()},
        [name for name, value in state.items() if rpc.is_rpc_secret(value)],
        [name for name, value in state.items() if rpc.contains_unknowns(value)],
        has_environment,
    )


async def _state_of(urn: str) -> dict[str, Any]:
    """From the engine. The provider object has only its text settings, and shows unset ones as unknown."""
    arguments, monitor = await rpc.serialize_properties({"urn": urn}, {}), settings.get_monitor()
    assert monitor
    request = resource_pb2.ResourceInvokeRequest(tok="pulumi:pulumi:getResource", args=arguments)
    answer = getattr(await asyncio.to_thread(monitor.Invoke, request), "return")
    return dict(rpc.deserialize_properties(answer.fields["state"].struct_value, keep_unknowns=True))
