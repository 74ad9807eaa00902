"""A pattern that matches nothing would cost the job its files."""

import pytest

from dayfly.errors import UsageError
from dayfly.spec.load import load
from tests.cli.test_commands import cli as cli

pytestmark = pytest.mark.usefixtures("workdir")
JOB = {"provider": "local", "run": "true"}


@pytest.mark.parametrize(
    ("given", "read"), [("./out/", ("/out/",)), (".", ("*",)), ([], ()), (["*", "!./data"], ("*", "!/data"))]
)
def test_a_path_is_read_as_the_user_meant_it(given, read):
    assert load(JOB | {"outputs": given}).spec.outputs == read


@pytest.mark.parametrize(
    ("given", "says"),
    [
        *((text, "not in the workdir") for text in ("../out", "~/out", "$DAYFLY_OUTPUT_DIR")),
        *((text, "Give a list") for text in ("out/{a,b}", "out/, logs/", "out,*.png")),
        *((text, "not a pattern that can match") for text in ("# out", "a[z-a]")),
        ("out\\ckpt", "backslash"),
    ],
)
def test_a_pattern_that_cannot_mean_what_it_seems_to_is_refused(given, says):
    with pytest.raises(UsageError, match=says):
        load(JOB | {"outputs": given})


@pytest.mark.parametrize(
    ("typed", "read"), [("[]", []), ("a/,*.b", ["a/", "*.b"]), ('[a/, "*.b"]', ["a/", "*.b"])]
)
def test_the_flag_takes_a_list(cli, workdir, typed, read):
    (workdir / "job.yaml").write_text("provider: local\nrun: 'true'\n")
    assert cli("validate", "job.yaml", "--set", f"outputs={typed}", "--json").json["outputs"] == read
