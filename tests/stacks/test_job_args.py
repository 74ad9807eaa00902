"""The typed dicts say what the spec's models say."""

from collections.abc import Awaitable
from typing import Literal, get_args, get_origin, is_typeddict

import pytest

from dayfly.components import registry
from dayfly.spec.model import JobSpec
from dayfly.spec.section import Section
from dayfly.stacks.job_args import JobArgs, OptionsArgs, ProviderName


def parts_of(annotation):
    yield annotation
    for part in get_args(annotation):
        yield from parts_of(part)


def choices(annotation):
    return {word for part in parts_of(annotation) if get_origin(part) is Literal for word in get_args(part)}


def assert_mirrors(typed, model):
    fields = model.model_fields
    assert typed.__annotations__.keys() == fields.keys(), typed
    assert typed.__required_keys__ == {name for name in fields if fields[name].is_required()}, typed
    for name, field in fields.items():
        given = typed.__annotations__[name]
        if (typed, name) in ((JobArgs, "options"), (JobArgs, "provider")):  # the registry knows these
            continue
        assert choices(given) == choices(field.annotation) - {"never"}, (typed, name)
        nested = {part.__name__: part for part in parts_of(given) if is_typeddict(part)}
        for section in parts_of(field.annotation):
            if isinstance(section, type) and issubclass(section, Section):
                assert_mirrors(nested[f"{section.__name__}Args"], section)


def test_the_job_has_the_specs_fields_and_choices():
    assert_mirrors(JobArgs, JobSpec)
    assert get_args(ProviderName) == tuple(OptionsArgs.__annotations__) == registry.NAMES


@pytest.mark.parametrize("name", registry.NAMES)
def test_a_provider_has_its_options_and_those_with_a_stand_in_take_outputs(name):
    typed, provider = OptionsArgs.__annotations__[name], registry.provider(name)
    assert_mirrors(typed, provider.options)
    given = typed.__annotations__
    inputs = {key for key in given if Awaitable in map(get_origin, parts_of(given[key]))}
    assert inputs == set(provider.traits.stand_ins)
