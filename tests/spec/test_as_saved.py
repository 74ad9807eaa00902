"""Spec, policy and env files as people save them."""

from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dayfly.errors import UsageError
from dayfly.spec import env_file
from dayfly.spec.encoding import decode
from dayfly.spec.load import load, read_policy
from dayfly.stacks.prepare import plan

CLEAN = """\
name: café
provider: local
market: on-demand
limits:
  price: 4.00 # an hour
  budget: 1250.50
  duration: 6h30m
disk: 200GB
options:
  local:
    rate: 1
env:
  Name: a b
  EMPTY:
setup:
  - echo one
run: |
  make
"""


@pytest.fixture
def read(workdir):
    def read(text, encoding="utf-8", **overrides):
        (workdir / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return load("job.yaml", overrides).spec

    return read


@pytest.mark.parametrize(
    "changes",
    [
        {"  ": "\t"},
        {"  ": "\xa0\xa0"},
        {": ": ":\t", " #": "\t#", "6h30m": "6h30m\t"},
        {": ": ":\xa0", "- ": "-\xa0"},
        {"  budget": "\tbudget"},
        {
            "name:": "Name:",
            "limits": "LIMITS",
            "price": "Price",
            "env": "Env",
            "local": "Local",
            "rate": "RATE",
        },
        {"on-demand": "On Demand"},
        {"café": "“café”", "disk": "“disk”", "200GB": "‘200 GiB’"},
        {"4.00": "$4.00/hour", "1250.50": "US$1,250.50", "6h30m": "6 hours and 30 minutes"},
        {"4.00": "4.00\xa0USD", "200GB": "200\xa0gigabytes"},
        {"name": "\ufeff\ufeffname", "env": "\ufeffenv", "make\n": "make\n\x1a"},
    ],
    ids=str,
)
def test_a_spec_reads_the_same(read, changes):
    text = CLEAN
    for old, new in changes.items():
        text = text.replace(old, new)
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "utf-32"])
def test_in_other_encodings_too(read, encoding):
    spec = read(CLEAN, encoding)
    assert (spec.name, spec.env, spec.limits.duration) == ("café", {"Name": "a b", "EMPTY": ""}, 23400)


@pytest.mark.parametrize(
    "comment",
    [
        "baseline — do not edit",
        "effective batch = 8 × 4 GPUs",
        "reste à faire",
        "il modello è pronto",
        "É só um teste",
        "for 5 €",
    ],
)
def test_a_comment_with_one_dash_or_accent_reads_as_windows_1252(comment):
    text = f"provider: local\n# {comment}\nrun: python train.py"
    assert decode(text.encode("cp1252"), "file") == text


@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("big5", "這是一個用來訓練模型的句子。"),
        ("cp1250", "Zażółć gęślą jaźń, proszę pani."),
        ("cp1254", "Bugün hava çok güzel, dışarı çıkalım mı?"),
    ],
)
def test_other_code_pages_are_refused(encoding, row):
    with pytest.raises(UsageError) as caught:
        decode(f"text\n{row}\n".encode(encoding), "file")
    assert caught.value.where == "file:2"


@settings(deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("# coding: cp1252\né")
@example("# coding: cp1252 é")
@example('<meta charset="cp1252">é')
@example('<meta\ncharset="cp1252"é>')
@example("ș " + "a" * (2**17 - 4) + "ș")
@example("\x1b[31mred\x1b[0m \x01")
def test_valid_utf8_is_always_read_as_utf8(text):
    assert decode(text.encode(), "file") == text


def test_the_tabs_inside_a_script_stay(read):
    assert read("run: |\n\tif x; then\n\t\tcut -d'\t'\n\tfi\n").run == "if x; then\n\tcut -d'\t'\nfi\n"


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("run: x\nLimits:\n  Price: 1\n  Budget: 4,50\n", 4, "no comma"),
        ("run: x\nlimits: {budget: $4/h}\n", 2, "not an amount"),
        ("run: x\nlimits:\n  budget: 1\n  Budget: 2\n", 2, "as `budget` and `Budget`"),
        ("run: x\nenv:\n  A: “b”\n", 3, "curly quotes"),
        ("name: a\nrun: python\xa0train.py\n", 2, "no-break space"),
        ("run: train --name “a b”\n", 1, "quotation mark"),
        ("run: train —epochs 3\n", 1, "em dash"),
        (b"run: x\n" + "name: a\r\n".encode("utf-16-le"), 2, "mixes encodings"),
        ("run: é\n".encode() + "name: é".encode("cp1252"), 1, "mixes encodings"),
        ("run: x\nname: 学習\n".encode("shift-jis"), 2, "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, line, says):
    with pytest.raises(UsageError) as caught:
        read(text)
    assert (caught.value.where, says in str(caught.value)) == (f"job.yaml:{line}", True)


def test_quoted_typography_in_a_script_is_the_users_own(read):
    assert read("run: echo 'a\xa0“b”' it’s # “c”\n").run == "echo 'a\xa0“b”' it’s"


def test_an_override_finds_its_key_in_any_case_but_a_variable_keeps_its_own(read):
    spec = read("run: x\nLimits: {Budget: 1}\nEnv: {lr: 1}", **{"limits.BUDGET": 2, "ENV.LR": 2})
    assert (spec.limits.budget, spec.env) == (2, {"lr": "1", "LR": "2"})


def test_a_region_is_spelt_as_its_provider_does(workdir):
    storage = {"url": "s3://b", "region": "us-east-1"}
    job = load({"run": "x", "gpu": "l4", "regions": "US-East-2", "storage": storage})
    assert {offer.region for offer in plan.review_plan(job, offline=True).offers} == {"us-east-2"}


def test_a_policy_reads_the_same_way(workdir):
    text = (
        "Providers:\r\n\t- AWS\r\nMax-Price: $4.00\r\nMAX DURATION: 6 Hours\r\nrequire_self_teardown: Yes\r\n"
    )
    (file := workdir / "policy.yaml").write_text(text, "utf-16", newline="")
    policy = read_policy(file)
    rules = policy.rules
    assert (rules.providers, rules.max_price, rules.max_duration) == (("aws",), Decimal("4.00"), 21600)
    assert rules.require_self_teardown and policy.where("max_price") == f"{file}:3"


ENV = """\
# a comment
export A = one two\t# a note
B='$A `id` \\n # kept'
C="line\\n\\"two\\" C:\\data"  # a note

D=#fff
E= # nothing
F="first
second"
G=$(touch ran) é==
H="C:\\bin\\\\new\\t\\$5\\\\"
I='a\\\\b\\'
A=one two"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_an_env_file_is_read_and_nothing_in_it_is_expanded(workdir, encoding):
    (file := workdir / "vars").write_text(ENV, encoding, newline="\r\n")
    assert env_file.read(file) == {
        "A": "one two",
        "B": "$A `id` \\n # kept",
        "C": 'line\n"two" C:\\data',
        "D": "#fff",
        "E": "",
        "F": "first\nsecond",
        "G": "$(touch ran) é==",
        "H": "C:\\bin\\new\t$5\\",
        "I": "a\\\\b\\",
    }


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("hunter2", "not NAME=VALUE"),
        ("TOKEN: hunter2", "not NAME=VALUE"),
        ('TOKEN="hunter2', "quotes of `TOKEN`"),
        ("TOKEN='hunter2' hunter2", "quotes of `TOKEN`"),
        ("TOKEN=“hunter2”", "curly quotes"),
        ("A=hunter2", "given twice"),
        ("TOKEN=" + "hunter2" * 15_000, "100,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_of_an_env_file_is_named_and_never_repeated(workdir, line, says):
    (file := workdir / "vars").write_text(f"A='1\n2'\n\n{line}\n")
    with pytest.raises(UsageError) as caught:
        env_file.read(file)
    assert caught.value.where == f"{file}:4"
    assert says in str(caught.value) and "hunter2" not in str(caught.value)


def test_only_what_is_plain_goes_to_env():
    plain = {"LR": "1", "MAX_TOKENS": "9", "TOKENIZERS_PARALLELISM": "0", "PAD_TOKEN": "<pad>"}
    held_back = {
        "AWS_SECRET_ACCESS_KEY": "x",
        "WANDB_API_KEY": "x",
        "DB": "postgres://me:pw@host/db",
        "HUB": "hf_" + "a" * 30,
        "COPY": "Bearer long-secret",
        "mine": "x",
        "PATH": "/bin",
        "DAYFLY_HOME": "x",
    }
    found = env_file.sort(plain | held_back | {"MINE": "long-secret"}, ["MINE"], ["PAD_TOKEN"])
    assert found == env_file.Variables(plain, {"MINE": "long-secret"}, tuple(held_back))
