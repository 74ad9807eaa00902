"""A flag is spelt, read and meant the same way in every command."""

import collections
import pkgutil

import click
import pytest

from dayfly.cli import commands
from dayfly.cli.main import dayfly
from tests.cli.test_commands import cli as cli

pytestmark = pytest.mark.usefixtures("workdir")
USES = collections.defaultdict(dict)
for name, command in dayfly.commands.items():
    for option in command.params:
        for spelling in option.opts if isinstance(option, click.Option) and not option.hidden else ():
            USES[spelling][name] = option
# Where a flag names the same thing in another form.
OWN_FORM = {
    ("--region", "setup"): "a bucket has one",
    ("--output", "import"): "it writes one file",
    ("--from", "recover"): "it takes a folder",
}


def flags_of(command):
    return {spelling for spelling, users in USES.items() if command in users}


@pytest.mark.parametrize("spelling", [spelling for spelling, users in USES.items() if len(users) > 1])
def test_a_flag_has_one_spelling_short_form_and_kind_of_value(spelling):
    options, context = USES[spelling], click.Context(dayfly)
    assert len({tuple(option.opts) for option in options.values()}) == 1
    forms = {
        (option.is_flag, option.multiple, option.make_metavar(context), repr(option.type.to_info_dict()))
        for name, option in options.items()
        if (option.opts[0], name) not in OWN_FORM
    }
    assert len(forms) == 1


def test_every_flag_says_what_it_does():
    assert [option for users in USES.values() for option in users.values() if not option.help] == []


def test_commands_of_a_kind_share_their_flags():
    of_jobs = {"--provider", "--gpu", "--set", "--stack", "--env-file", "--policy", "--storage", "--json"}
    for name, command in dayfly.commands.items():
        arguments = {one.name for one in command.params if isinstance(one, click.Argument)}
        assert not arguments & {"job", "jobs", "target"} or of_jobs <= flags_of(name), name
        assert "run" not in arguments or "--storage" in flags_of(name), name
    assert flags_of("run") - flags_of("up") == {"--output", "-o"}
    assert flags_of("run") - flags_of("resume") == {"--trial", "--from"}
    assert flags_of("resume") ^ flags_of("rerun") == {"--snapshot"}


def test_a_list_is_the_same_with_commas_or_repeated(cli):
    cli("init")
    for lists in ("--provider gcp,aws --gpu L4,T4", "--provider gcp --provider aws --gpu L4 --gpu T4"):
        spec = cli("validate", "job.yaml", "--json", *lists.split()).json
        assert (spec["provider"], spec["gpu"]) == (["gcp", "aws"], ["L4:1", "T4:1"])


def test_every_command_has_the_file_of_its_name_and_no_other_file_is_there():
    files = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert sorted(name.rstrip("_").replace("_", "-") for name in files) == sorted(dayfly.commands)
    assert [command.name for command in dayfly.commands.values()] == list(dayfly.commands)


def test_help_lists_every_command_once_and_on_one_line(cli):
    listed = [name for names in commands.SECTIONS.values() for name in names]
    assert sorted(listed) == sorted(dayfly.commands)
    text = dayfly.get_help(click.Context(dayfly, terminal_width=110))
    lines = text[text.index(next(iter(commands.SECTIONS))) :].splitlines()
    assert [line.split()[0] for line in lines if line.startswith(" ")] == listed
    assert "Clean up:" in cli(expect=2).err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run", "no JOB and no command"),
        ("check local --gpu L4", "--gpu"),
        ("preview job.yaml --provider aws --gpu L4", "storage: "),
        ("preview job.yaml --provider aws --gpu L4", "`dayfly preview --offline`"),
        ("sweep job.yaml --grid env.A=1 --budget 0", "error: --budget: "),
        ("sweep job.yaml --grid env.A=1 --egress much", "error: --egress: `much`"),
    ],
)
def test_a_usage_error_names_its_place_or_its_remedy(cli, line, named):
    cli("init")
    assert named in cli(*line.split(), expect=2).err


def test_check_fails_only_for_providers_that_are_named(cli, monkeypatch):
    monkeypatch.setattr("dayfly.components.registry.NAMES", ("local", "ssh"))
    assert "ssh machine keys" in cli("check").out
    topics = {found["topic"] for found in cli("check", "--provider", "local,ssh", "--json", expect=2).json}
    assert {"local bash", "ssh machine keys"} <= topics


def test_the_schema_of_a_policy_has_its_rules(cli):
    assert "require_tags" in cli("schema", "policy").json["properties"]
    assert cli("schema", "--policy").out == cli("schema", "policy").out
