import pytest

from dayfly.plan.setup_inputs import texts_and_files

FILES = {
    "train.py": "",
    "pyproject.toml": "",
    "requirements.txt": "-r deps/base.txt\n# not train.py\nnumpy",
    "deps/base.txt": "torch",
    "scripts/install.sh": "cd deps && pip install -r base.txt",
    "lib/prepare.py": "import train",
    "lib/kernel.cu": "",
    "wheels/a-1.whl": "",
}


@pytest.mark.parametrize(
    ("setup", "named"),
    [
        ("pip install torch  # for train.py", ""),
        ("uv sync", ""),
        ("pip install -r requirements.txt", "requirements.txt deps/base.txt"),
        ("pip install --requirement=./deps/base.txt", "deps/base.txt"),
        ('bash "$PWD/scripts/install.sh"', "scripts/install.sh deps/base.txt"),
        (". scripts/install.sh", "scripts/install.sh deps/base.txt"),
        ("pip install wheels/*.whl", "wheels/a-1.whl"),
        ("python -m lib.prepare", "lib/prepare.py"),
        ("pip install -e .", "lib/kernel.cu"),
        ("pip install -e '.[train]'", "lib/kernel.cu"),
        ("cd lib && make", "lib/kernel.cu"),
        ("pip install ./lib", "lib/prepare.py lib/kernel.cu"),
        ("pip install '.[train]'", " ".join(FILES)),
        ("uv sync --no-editable", " ".join(FILES)),
    ],
)
def test_setup_depends_on_what_it_names_copies_or_compiles(setup, named):
    assert texts_and_files(setup, FILES, FILES.get)[1] == {"pyproject.toml", *named.split()}
