"""Checks rendered user data and scripts with cloud-init's own schema and with shellcheck. Runs none of it."""

import base64
import gzip
import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from tests import tools
from tests.clouds.rig.booter import require_root_file_system

SCHEMA = "usr/lib/python3/dist-packages/cloudinit/config/schemas/schema-cloud-config-v1.json"
QUOTED_HEREDOC = re.compile(r"<<'(\w+)'[^\n]*\n(#!.*?\n)\1$", re.DOTALL | re.MULTILINE)
PACKED = re.compile(r"(?m)^H4sI[A-Za-z0-9+/]+=*$")  # gzip, in base64


def check_user_data(data):
    """Takes cloud-config or a shell script, as text, bytes or gzip. Gives every script found in it."""
    data = data.encode() if isinstance(data, str) else data
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    scripts = _check_cloud_config(text) if text.startswith("#cloud-config\n") else [text]
    for script in scripts:
        scripts += [inner for _, inner in QUOTED_HEREDOC.findall(script)]
        scripts += [_content({"content": line, "encoding": "gz+b64"}) for line in PACKED.findall(script)]
        _shellcheck(script)
    return scripts


def unpacked(env):
    """The bootstrap that a container's variables carry."""
    packed = "".join(value for name, value in sorted(env.items()) if name.startswith("DAYFLY_BOOT_"))
    return _content({"content": packed, "encoding": "gz+b64"})


def _shellcheck(script):
    dialect = [] if script.startswith("#!") else ["--shell=bash"]
    command = [tools.shellcheck(), "--norc", *dialect, "-"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, f"shellcheck:\n{done.stdout}{done.stderr}"


def _check_cloud_config(text):
    root = require_root_file_system()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "user-data").write_text(text)
        script = 'mount --bind "$1" "$2/tmp" && chroot "$2" cloud-init schema --config-file /tmp/user-data'
        done = subprocess.run(
            ["unshare", "--mount", "--net", "sh", "-c", script, "sh", folder, root],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, f"cloud-init schema:\n{done.stdout}{done.stderr}"

    # That command lets a misspelt top-level key through.
    config, schema = YAML(typ="safe").load(text), json.loads((root / SCHEMA).read_text())
    modules = [schema["$defs"][part["$ref"].split("/")[-1]] for part in schema["allOf"]]
    unknown = set(config) - {key for module in modules for key in module.get("properties", {})}
    assert not unknown, f"cloud-init does not know {sorted(unknown)}"

    files = [(file["path"], _content(file)) for file in config.get("write_files", [])]
    scripts = [text for path, text in files if path.endswith(".sh") or re.match(r"#!.*\b(ba)?sh\b", text)]
    for key in config.keys() & {"bootcmd", "runcmd"}:
        lines = [line if isinstance(line, str) else shlex.join(line) for line in config[key]]
        scripts.append("\n".join(["#!/bin/sh", *lines, ""]))
    return scripts


def _content(file):
    content, encoding = file.get("content", ""), file.get("encoding", "")
    data = content.encode() if isinstance(content, str) else content
    data = base64.b64decode(data) if "64" in encoding else data
    return (gzip.decompress(data) if "gz" in encoding else data).decode()
