"""Machines without a C compiler, and jobs that build an extension the way Triton builds its driver's."""

import pytest

from tests.clouds.rig.booter import GCC
from tests.clouds.rig.launch import Launch
from tests.clouds.rig.test_platform import Platform

pytestmark = pytest.mark.slow
BUILD = """
import os, shutil, subprocess, sysconfig

with open("built.c", "w") as source:
    source.write('''#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "built"};
PyMODINIT_FUNC PyInit_built(void) { return PyModule_Create(&module); }''')
include = sysconfig.get_paths("posix_prefix")["include"]
subprocess.check_call([shutil.which("gcc"), "built.c", "-shared", "-fPIC", "-o", "built.so", f"-I{include}"])
import built
print("imported", built.__name__, os.environ.get("TORCH_DISABLE_NATIVE_JIT"))
"""


@pytest.fixture(autouse=True)
def no_compiler(booter, workdir):
    del booter.files[GCC]
    (workdir / "build.py").write_text(BUILD)


def test_a_vm_gets_a_compiler_for_the_jobs_own_python(booter, minio, mirror, monkeypatch):
    booter.cold(mirror, monkeypatch)
    run = Launch(minio, {"setup": "g++ --version", "run": "python build.py"})
    run.with_cloud_init(booter).wait()
    assert "imported built None\n" in run.log()


def test_an_image_gets_a_compiler_and_the_headers_of_its_python(booter, minio):
    run = Launch(minio, {"image": "pytorch/pytorch", "run": "python3 build.py"})
    with Platform(booter) as platform:
        booter.missing, booter.files = [], {}
        platform.start(run).wait()
    assert "imported built None\n" in run.log()
