import json
import subprocess

import pytest

from dayfly.errors import UsageError
from dayfly.spec import arguments
from dayfly.spec.load import load
from dayfly.stacks.prepare.validate import validate_job

WORDS = ["a b", "", "$HOME `id` $(id)", "it's", "two\nlines", "*", "--lr=3e-4", "\\", "é;#"]
SHOW = "printf '%s\\0'"


def checked(workdir, **fields):
    (workdir / "job.json").write_text(json.dumps({"provider": "local", **fields}))
    job = load(workdir / "job.json")
    validate_job(job, dataset=False)
    return job.spec


@pytest.mark.parametrize(
    "run",
    [
        SHOW,
        f"# it's the job; $1\n\n{SHOW}  # and $@\n",
        f"A='$1' B=$(true; echo a | cat) C=${{NO:-a;b}} \\\n  {SHOW} 2>&1;",
        f"A=\\$1 B=\"a|b\\$@\" {SHOW} <<'END'\nit's $1\nEND",
        f'cd . && {SHOW} "$@" | cat',
        f'true\n{SHOW} "${{@:1}}"',
        f'say() {{ : "$1" {{a,b}}; }}\nmain() {{\n {SHOW} "$@"\n}}\nmain "$@"',
        f'set -euo pipefail\nf() {{ set -- a; }}\n(set -- b; : $1)\n{SHOW} "$@"',
        f'[ $# -gt 0 ] || set -- default\n{SHOW} "$@"',
        f'set -- first "$@"; shift\n{SHOW} "$@"',
        f'for word; do {SHOW} "$word"; done',
        f": <<END\nit's\nEND\n{SHOW} \"$@\" # '",
    ],
)
def test_the_arguments_arrive_once_and_as_text(workdir, run):
    script = arguments.script(checked(workdir, run=run, args=WORDS))
    assert subprocess.check_output(["bash", "-ec", script], text=True).split("\0")[:-1] == WORDS
    assert script.count("\n") == run.count("\n")


@pytest.mark.parametrize(
    "run",
    [
        "a\nb",
        "cd x && a",
        "a | tee log",
        "a &",
        "a; b",
        "(a)",
        "a | awk '{print $1}'",
        "a\nb # $@",
        "a\nb $$1",
        'say() { echo "== $1"; }\nsay training\npython train.py',
        'function say {\n  a || { b ${x:-${y}}; }\n  g() { c; }\n  echo "$@"\n}\nsay a',
        "f ()\n(\n  a $(b)\n  getopts a b\n)\nf",
        'set -- a b\npython train.py "$@"',
        "set -eo pipefail -- $(a; b); c $1",
        "set a; b $1",
    ],
)
def test_arguments_that_would_go_unused_are_refused(workdir, run):
    checked(workdir, run=run)
    with pytest.raises(UsageError, match="does not use the arguments"):
        checked(workdir, run=run, args=["x"])


def test_a_recipe_takes_no_arguments(workdir):
    with pytest.raises(UsageError, match="--set recipe.KEY"):
        checked(workdir, recipe={"kind": "sft", "model": "a/b", "dataset": "c/d"}, args=["x"])


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("$DAYFLY_SCRACH_DIR/hf", "Did you mean `DAYFLY_SCRATCH_DIR`"),
        ("${DAYFLY_RESUMED:+--resume}", "not known yet"),
        ("${DAYFLY_TRIAL:-0}", "are expanded here"),
        ("${DAYFLY_RUN_ID", "are expanded here"),
    ],
)
def test_an_env_value_that_cannot_be_expanded_is_refused(workdir, value, complaint):
    with pytest.raises(UsageError, match=complaint):
        checked(workdir, run="a", env={"A": value})
    checked(workdir, run="a", env={"A": f"${value}"})


@pytest.mark.parametrize("name", ["HF_TOKEN_PATH", "CACHE_KEY", "SECRET_DIR"])
def test_a_value_to_expand_is_not_taken_for_a_credential(workdir, name):
    assert name in checked(workdir, run="a", env={name: "${DAYFLY_SCRATCH_DIR}/v2"}).env
