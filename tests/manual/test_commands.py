"""Commands and flags that the manual's prose, and dayfly's own messages, tell users to type."""

import re
import subprocess

import click
import pytest

from dayfly.cli.main import dayfly
from dayfly.errors import UsageError
from tests.manual import shell
from tests.manual.pages import SPANS

pytestmark = pytest.mark.usefixtures("workdir")
FLAGS = {name: {one for each in it.params for one in each.opts} for name, it in dayfly.commands.items()}
LINES = {span.text: span for span in SPANS if re.match("(dayfly|make|pulumi|python) ", span.text)}
OTHER_TOOLS_FLAGS = {"--gpus", "--only", "--password", "--policy-pack", "--policy-pack-config"}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


@pytest.mark.parametrize("span", LINES.values(), ids=lambda span: f"{span} {span.text}")
def test_a_command_in_prose_parses(span):
    shell.check(span.text, is_whole=False)


def test_a_flag_in_prose_belongs_to_the_command_before_it_or_to_some_command():
    anywhere = set().union(*FLAGS.values(), {"--help", "--version"}, OTHER_TOOLS_FLAGS)
    wrong = []
    for span in SPANS:
        first = span.text.split(" ")[0]
        if (first in FLAGS or first.startswith("--")) and flags_in(span.text) - FLAGS.get(first, anywhere):
            wrong.append(f"{span} {span.text}")
    assert wrong == []


def test_a_command_in_a_message_exists_and_has_its_flags():
    told = re.findall(r"(?:`|: )dayfly ([a-z-]+)((?: [^`\"\n.;,]*)?)", shell.product_source())
    assert len(told) > 50
    wrong = [(name, rest) for name, rest in told if name not in FLAGS or flags_in(rest) - FLAGS[name]]
    assert [one for one in wrong if one[0] != "--help"] == []


@pytest.mark.parametrize(
    "line",
    [
        "dayfly runs job.yaml",
        "dayfly run",
        "dayfly run job.yaml --budget 5",
        "dayfly run job.yaml --set limits.budgit=5",
        "dayfly run job.yaml --provider azure",
        "dayfly run examples/gone/job.yaml",
        "dayfly sweep job.yaml --grid gpu=L4,L5",
        "dayfly rm --older-than soon",
        "dayfly cost --by colour",
        'pip install ".[azure]"',
        "export DAYFLY_STORE=s3://b",
        "make everything",
        "pulumi up --policy x",
        "pulumi stack make demo",
        "curl example",
    ],
)
def test_a_wrong_line_would_be_caught(line):
    with pytest.raises((AssertionError, click.UsageError, UsageError, subprocess.CalledProcessError)):
        shell.check(line)
