"""A script that is missing or ignored is caught by the plan, and a job that may work is not refused."""

import pytest

from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.scripts import require_uploaded
from dayfly.stacks.prepare.upload import Contents
from tests.cli.test_commands import cli as cli
from tests.cli.test_preview import write

FILES = ("train.py", "requirements.txt", "go.sh", "lib/__init__.py", "lib/fit.py", "wandb/a", "local/run.py")
PIP = "pip install -r requirements.txt"


@pytest.fixture(autouse=True)
def _repository(workdir):
    write(dict.fromkeys(FILES, "") | {".gitignore": "*.pt\nlocal/\n"})


def job_of(run, **more):
    return load({"provider": "local", "setup": PIP, "run": run} | more)


def check(run, **more):
    require_uploaded(job := job_of(run, **more), Contents(job.spec))


@pytest.mark.parametrize(
    "run",
    [
        "python no.py",
        "A=1 B='x y' env C=$D python3 -u -W ignore ./no.py --lr 1 2>&1 | tee log",
        "python -m lib.no",
        "python -m trian",
        "python -m local.run",
        "torchrun --standalone --nproc_per_node $(nproc) --nnodes=$N \\\n  no.py",
        "python -m torch.distributed.run --nproc-per-node 2 -m lib.no",
        "accelerate launch --multi_gpu no.py",
        "accelerate launch --config_file no.yaml train.py",
        "deepspeed --num_gpus 8 no.py --deepspeed x.json",
        "uv run --with rich no.py",
        "uv run --frozen python no.py",
        "bash -e no.sh",
        "./no.sh",
        "pip install -q -r no.txt",
        "cd lib && python train.py",
        "cd lib || exit 1\npython train.py || exit 1",
        "# a comment's quote\nexport A=1\nnvidia-smi; mkdir -p out\n\npython no.py",
        "python train.py\npython trian.py",
        "python train.py\npython trainn.py",
        "python lib/fit.py\npython lib/fitt.py",
        "mkdir -p local; wget https://example.com/data.tgz; python local/run.py",
        "python -m trainn",
        "python ../no.py",
        "for seed in 1 2; do python no.py $seed; done",
        "if [ -d a ]; then echo a; fi\npython no.py",
    ],
)
def test_a_missing_script_is_refused(run):
    with pytest.raises(UsageError, match=r"run: `.*` is not"):
        check(run)


@pytest.mark.parametrize(
    "run",
    [
        "cd lib && python fit.py && cd .. && bash go.sh",
        "python lib/../train.py no.py",
        "python -m lib.fit",
        "python -m wandb.cli",
        "python -m pytest",
        "python -c 'import no' no.py",
        "python - <<EOF\npython no.py\nEOF",
        "echo 'print(1)' >no.py; python no.py",
        "echo 'print(1)' >$NAME; python no.py",
        "python train.py && python generated.py",
        "git clone https://example.com/a && cd a && python no.py",
        "echo $(tar xf code.tar); python no.py",
        "python $SCRIPT",
        'python "${DIR}/no.py"',
        "python no*.py",
        "python /opt/no.py",
        "git clone https://example.com/a ../a; python ../a/no.py",
        "git clone https://example.com/local.git; python local/run.py",
        "python train.py --to local/; python local/run.py",
        "jupyter nbconvert --to script trains.ipynb; python trains.py",
        "cd $DAYFLY_INPUT_DIR; python no.py",
        "(cd lib; python fit.py)",
        "pushd lib; python fit.py",
        "[ -d extra ] && python extra/no.py",
        "if [ $A ]; then python no.py; fi",
        "python no.py || true",
        "python no.py || exit 0",
        "source activate base",
        "set +e; python no.py; true",
        "unused() { python no.py; }",
        "echo python no.py # python no.py",
        "torchrun --no-python tool --config no.py",
        "torchrun --new-switch train.py no.py",
        "uv run --directory lib fit.py",
        "uv run https://example.com/no.py",
        "uv sync; .venv/bin/python train.py",
        "python 'unclosed",
    ],
)
def test_a_job_that_may_work_passes(run):
    check(run)


def test_setup_the_image_and_a_snapshot_may_provide_a_script(monkeypatch):
    check("python no.py", setup="curl -O https://example.com/code.zip && unzip code.zip")
    check("bash entrypoint.sh", image="ubuntu")
    contents = Contents((job := job_of("python no.py")).spec)
    monkeypatch.setattr(Contents, "restored", {"no.py"})
    require_uploaded(job, contents)
    with pytest.raises(UsageError, match=r"gone\.py"):
        require_uploaded(job_of("python gone.py"), contents)


@pytest.mark.parametrize(
    "run", ["python local/run.py", "python -m local.run", "python trainn.py", "sh ../a.sh"]
)
def test_a_refusal_names_a_command_that_lifts_it(run):
    write({"../a.sh": ""})
    with pytest.raises(UsageError) as refused:
        check(run, setup="bash go.sh")
    check(run, setup="bash go.sh\n" + refused.value.hint.split("`")[-2])


def test_a_script_that_an_earlier_command_may_make_gets_a_note():
    contents = Contents((job := job_of("python no.py", setup="bash go.sh")).spec)
    require_uploaded(job, contents)
    assert [note.split()[0] for note in contents.notes] == ["`no.py`"]


def test_an_absolute_path_into_the_workdir_is_refused_also_through_a_link(workdir):
    (link := workdir.parent / "link").symlink_to(workdir)
    for folder in (workdir, link):
        with pytest.raises(UsageError, match=r"from the workdir: `\./lib/fit\.py`"):
            check(f"python {folder}/lib/fit.py")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_requirements_that_others_include_are_checked(workdir, encoding):
    (workdir / "requirements.txt").write_text("-r lib/a.txt # more\r\n-r https://example.com/b", encoding)
    write({"lib/a.txt": "-r ../requirements.txt\n# -r no.txt\n", "local/pins.txt": ""})
    check("true")
    write({"lib/a.txt": "--constraint=../local/pins.txt"})
    with pytest.raises(UsageError, match=r"`local/pins\.txt` is not uploaded"):
        check("true")


def test_args_and_setup_are_checked_too():
    for run in ("python", 'echo; python "$@"'):
        check(run, args=["train.py"])
        with pytest.raises(UsageError, match=r"no\.py"):
            check(run, args=["no.py"])
    with pytest.raises(UsageError, match=r"(?s)setup: `requirement.txt`.*mean `requirements.txt`"):
        check("true", setup="pip install -r requirement.txt")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("python tran.py", "Did you mean `train.py`?"),
        ("python fit.py", "Did you mean `lib/fit.py`?"),
        ("python local/run.py", "`local/` in .gitignore:2\nTo send it, add the line `!local/`"),
    ],
)
def test_a_plan_and_validate_give_the_cause(cli, run, cause):
    with pytest.raises(UsageError) as refused:
        make_plan(job_of(run))
    assert cause in str(refused.value)
    write({"job.yaml": f"provider: local\nrun: {run}"})
    said = cli("validate", "job.yaml", expect=2).err
    assert cause in said and "job.yaml:2: run: " in said


def test_the_advised_line_sends_the_script():
    write({".dayflyignore": "!local/"})
    check("python local/run.py")
