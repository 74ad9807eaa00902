"""Every block of code in the manual is run, or read by what would read it. One of an unknown kind fails."""

import ast
import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from ruamel.yaml import YAML

from dayfly.data.rows import Row
from dayfly.spec import env_file, questionnaire
from dayfly.spec.load import load, read_policy
from dayfly.stacks.prepare.validate import validate_job
from dayfly.trainer.recipes.rewards import Reply, Rewards
from tests.cli.test_commands import cli as cli
from tests.cli.test_preview import commit, git, write
from tests.clouds.kit.inprocess import Stack
from tests.harness import Rehearsal
from tests.manual import shell
from tests.manual.pages import BLOCKS, Code, block
from tests.programs import declared_by
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("workdir", "no_engine")


def shape(text):
    """Without what changes from day to day: amounts and their units, dates, hashes and ids."""
    return re.sub(r"\b[0-9a-f]{12}\b|\b\d[\d.,-]*(?:e-\d+)?(?: [KMG]?B\b)?(?<!,)", "#", text)


def shell_lines(code, cli):
    shell.check(code.text)
    if "DAYFLY_METRICS_FILE" in code.text:
        job = Rehearsal({"provider": "local", "run": code.text})
        assert job.watch().metrics == json.loads(Path("metrics.jsonl").read_text())


def crontab(code, cli):
    for line in code.text.splitlines():
        shell.check(re.fullmatch(r"(?:(?:\*|\*/\d+|\d+) +){5}(.*)", line)[1])


def dotenv(code, cli):
    write({"keys.env": code.text})
    assert list(env_file.read(Path("keys.env"))) == re.findall(r"(\w+)=", code.text)


def job(code, cli):
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    write({"job.yaml": code.text.replace("~/", f"{Path.cwd()}/"), ".ssh/id_ed25519.pub": key.decode()})
    has_work = re.search("^(run|recipe|function):", code.text, re.MULTILINE)
    has_place = re.search("^(provider|gpu):", code.text, re.MULTILINE)
    missing = ({} if has_work else {"run": "x"}) | ({} if has_place else {"gpu": "L4"})
    validate_job(load("job.yaml", missing), dataset=False)


def policy(code, cli):
    write({"policy.yaml": code.text})
    assert read_policy(Path("policy.yaml")).rules.model_fields_set


def answers(code, cli):
    write({"answers.yaml": code.text})
    assert questionnaire.read(Path("answers.yaml")).providers


def action_step(code, cli):
    inputs = YAML(typ="safe").load(ROOT / "action.yml")["inputs"]
    for step in YAML(typ="safe").load(code.text):
        given = step["with"]
        assert given.keys() <= inputs.keys()
        shell.dayfly(given["command"], given["job"], *given["args"].splitlines())


def launcher_rights(code, cli):
    from tests.clouds.aws.documented import LAUNCHER_POLICY

    assert json.loads(code.text) == LAUNCHER_POLICY  # which the AWS emulator holds every launch to


def decorated_script(code, cli):
    write({"my_job.py": code.text})
    assert cli("validate", "my_job.py", "--json").json["function"] == "my_job.py:train"
    assert inspect.isfunction(runpy.run_path("my_job.py")["train"])


def reward(code, cli):
    write({"mine.py": code.text})
    name = f"mine.py:{ast.parse(code.text).body[0].name}"
    row = Row(({"role": "user", "content": "Where?"},), "Paris", columns={"answer": "Paris"})
    replies = [Reply(row, text, []) for text in ("Paris", "It is Paris, I think")]
    ((short, long),) = Rewards([{"function": name}]).score(replies, ["answer"], None).values()
    assert short > long


def pulumi_program(code, cli):
    cli("init")
    stack = Stack(name="dev")
    try:
        stack.up(lambda: exec(code.text, {}))
        assert [one["status"] for one in stack.outputs.values()] == ["succeeded"] * 2
    finally:
        stack.destroy()


def python_api(code, cli):
    cli("init")
    exec(code.text, names := {})
    assert names["receipt"].status == "succeeded" and Path("out/model.json").exists()


def machine_program(code, cli):
    (instance,) = (one for one in declared_by(lambda: exec(code.text, {})) if one.typ.endswith(":Instance"))
    assert instance.inputs["rootBlockDevice"]["volumeSize"] == 200
    assert "iamInstanceProfile" not in instance.inputs


def calls_fit(code, known):
    """A fragment cannot run, but each call of a known name must fit its real signature."""
    found = [node for node in ast.walk(ast.parse(code.text)) if isinstance(node, ast.Call)]
    called = {ast.unparse(node.func): node for node in found}
    for name, real in known.items():
        inspect.signature(real).bind(*called[name].args, **{one.arg: one for one in called[name].keywords})


def trainer_fragment(code, cli):
    import lightning
    from transformers import Trainer
    from transformers.trainer_utils import get_last_checkpoint

    known = {"get_last_checkpoint": get_last_checkpoint, "trainer.fit": object.__new__(lightning.Trainer).fit}
    calls_fit(code, known | {"trainer.train": Trainer.__new__(Trainer).train})


def contract_fragment(code, cli):
    from tests.components.contract_suite import ProviderContract, World

    exec(code.text, {"pytest": pytest, "ProviderContract": ProviderContract})
    calls_fit(code, {"World": World})


def receipt(code, cli):
    heading, *rows = code.text.splitlines()
    metrics = {name: float(value) for name, value in re.findall(r"(\w+) ([\d.e-]+)", rows[3])}
    run = f"echo '{json.dumps(metrics)}' >$DAYFLY_METRICS_FILE; echo >$DAYFLY_OUTPUT_DIR/adapter.zip"
    write({"job.json": json.dumps({"provider": "local", "run": run})})
    printed = cli("run", "job.json", "--yes", "--stack", heading.split()[1]).out
    assert shape(printed[printed.index(heading) :]).startswith(shape(code.text))


def bad_row(code, cli):
    rows = "Ticket,Reply\n" + "late,sorry\n" * 15 + "late, again,sorry\n"
    write({"job.yaml": block("guide/recipes.md", "provider:").text, "tickets.csv": rows})
    said = cli("preview", "job.yaml", "--offline", expect=2).err
    assert said.replace(str(Path.cwd()), "/home/me/job") == code.text


def breach(code, cli):
    line, _, said = code.text.partition("\n")
    rules = block("guide/security.md", "# dayfly-policy.yaml").text
    write({"dayfly-policy.yaml": rules, "job.yaml": "provider: local\nrun: x\nlimits: {duration: 1h}"})
    assert cli(*shlex.split(line)[2:], expect=2).err == said


def comment(code, cli):
    spec = "gpu: {}\nlimits: {{duration: 6h}}\nstorage: s3://acme-runs\nsecrets: [HF_TOKEN]\nrun: |\n"
    spec += "  python prepare.py\n  python train.py --epochs {}\n"
    git("init", "-b", "main")
    files = {"dayfly-policy.yaml": "providers: [aws]", "jobs/train.py": "", "jobs/prepare.py": ""}
    commit(files | {"jobs/tune.yaml": spec.format("L4", 1)})
    write({"jobs/tune.yaml": spec.format("L40S", 3)})
    printed = cli("preview", "jobs/tune.yaml", "--markdown", "--base", "main", "--offline").out
    assert shape(printed).startswith(shape(code.text))


def diagram(code, cli):
    """Mermaid draws a misspelt name as one more participant, with no error."""
    declared = re.findall(r"participant (\w+) as ", code.text)
    arrows = re.findall(r"(\w+)--?>>(\w+): ", code.text)
    assert {name for arrow in arrows for name in arrow} == set(declared)


# The first that fits: a block's language, how it starts, and its check.
KINDS = [
    ("sh", "", shell_lines),
    ("crontab", "", crontab),
    ("dotenv", "", dotenv),
    ("yaml", "# dayfly-policy.yaml", policy),
    ("yaml", "# dayfly-providers.yaml", answers),
    ("yaml", "", job),
    ("yml", "- id:", action_step),
    ("json", '{\n  "Version"', launcher_rights),
    ("python", "import pulumi\n\nfrom dayfly.components", machine_program),
    ("python", "import dayfly\n", decorated_script),
    ("python", "import dayfly.stacks", python_api),
    ("python", "import pulumi", pulumi_program),
    ("python", "def brevity", reward),
    ("python", "# The Hugging Face", trainer_fragment),
    ("python", "class Test", contract_fragment),
    ("markdown", "<!-- dayfly-preview -->", comment),
    ("mermaid", "sequenceDiagram", diagram),
    ("", "Receipt ", receipt),
    ("", "error: /home/me/job/tickets.csv", bad_row),
    ("", "$ dayfly run job.yaml --gpu", breach),
]


def check_of(code):
    fitting = (
        check for language, start, check in KINDS if language == code.language and code.text.startswith(start)
    )
    return next(fitting, None)


@pytest.mark.slow
@pytest.mark.parametrize("code", BLOCKS, ids=str)
def test_a_block_holds(code, cli):
    check = check_of(code)
    assert check, f"{code}: no test checks a block of this kind. Add one to KINDS."
    check(code, cli)


def test_every_kind_is_in_the_manual_and_no_other_would_pass():
    assert {check_of(one) for one in BLOCKS} >= {check for *_, check in KINDS}
    assert not any(check_of(Code("", 1, language, "x = 1")) for language in ("", "python", "toml", "json"))
