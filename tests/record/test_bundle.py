import os
import subprocess

import pytest

from dayfly.errors import UsageError
from dayfly.record import bundle


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_history_environments_and_env_files_stay_behind_unless_asked_for(tmp_path):
    private = (
        ".git/config",
        ".env",
        "sub/.env.prod",
        "any name/pyvenv.cfg",
        "any name/lib/x.py",
        "Pulumi.dev.yaml",
    )
    tree(tmp_path, dict.fromkeys((*private, "train.py"), "x"))
    assert list(bundle.of_workdir(tmp_path).files) == ["train.py"]
    tree(tmp_path, {".gitignore": "!.env\n"})
    assert ".env" not in bundle.of_workdir(tmp_path).files
    tree(tmp_path, {".dayflyignore": "!.env\ntrain.py\n"})
    assert list(bundle.of_workdir(tmp_path).files) == [".dayflyignore", ".env", ".gitignore"]


def test_ignore_files_are_read_as_git_reads_them(tmp_path):
    names = (
        "a.log",
        "keep.log",
        "top",
        "sub/top",
        "sub/a.tmp",
        "a.tmp",
        "build/x",
        "sub/deep/b.log",
        "sub/build",
    )
    rules = {
        ".gitignore": "*.log\nbuild/\n/job/top\n",
        "job/.gitignore": "!keep.log\n",
        "job/sub/.gitignore": "*.tmp",
    }
    tree(tmp_path, {f"job/{name}": "" for name in names} | rules)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path / "job", text=True
    )
    assert sorted(bundle.of_workdir(tmp_path / "job").files) == sorted(listed.splitlines())
    assert "keep.log" in listed and "a.log" not in listed


def test_a_workdir_that_the_repository_ignores_is_still_uploaded(tmp_path):
    tree(tmp_path, {".git/x": "", ".gitignore": "scratch/\n", "scratch/job/train.py": ""})
    assert list(bundle.of_workdir(tmp_path / "scratch" / "job").files) == ["train.py"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_from_windows_works(tmp_path, encoding):
    tree(tmp_path, {"secret.key": ""})
    (tmp_path / ".dayflyignore").write_bytes("secret.key\r\n".encode(encoding))
    assert list(bundle.of_workdir(tmp_path).files) == [".dayflyignore"]


def test_a_needed_file_goes_though_it_is_ignored(tmp_path):
    tree(tmp_path, {".gitignore": "data/", "data/rows.jsonl": "", "data/other": ""})
    found = bundle.of_workdir(tmp_path, needed=[tmp_path / "data" / "rows.jsonl"])
    assert list(found.files) == [".gitignore", "data/rows.jsonl"]


def test_links_are_followed_modes_are_kept_and_oddities_are_passed_over(tmp_path):
    root = tree(tmp_path / "job", {"run.sh": "echo"})
    (root / "run.sh").chmod(0o755)
    (root / "lib").symlink_to(tree(tmp_path / "shared", {"m.py": "code"}))
    (root / "loop").symlink_to(root)
    (root / "broken").symlink_to("nowhere")
    os.mkfifo(root / "pipe")
    bundle.of_workdir(root).write(tmp_path / "a.zip")
    bundle.unpack(tmp_path / "a.zip", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == ["lib", "m.py", "run.sh"]
    assert os.access(tmp_path / "out" / "run.sh", os.X_OK)


def test_the_digest_follows_contents_and_not_times(tmp_path):
    before = bundle.of_workdir(tree(tmp_path, {"a": "1"})).digest
    os.utime(tmp_path / "a", (0, 0))
    assert bundle.of_workdir(tmp_path).digest == before
    assert bundle.of_workdir(tree(tmp_path, {"a": "2"})).digest != before


def test_too_much_is_refused_before_anything_is_read(tmp_path, monkeypatch):
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.truncate(10**12)
    with pytest.raises(UsageError, match=r"500\.0 MB.*weights\.bin") as raised:
        bundle.of_workdir(tmp_path)
    assert raised.value.where == str(tmp_path) and ".dayflyignore" in raised.value.hint
    monkeypatch.setattr(bundle, "MAX_FILES", 2)
    with pytest.raises(UsageError, match=r"\b2 files") as raised:
        bundle.of_workdir(tree(tmp_path / "many", dict.fromkeys("abc", "")))
    assert raised.value.where == str(tmp_path / "many")
