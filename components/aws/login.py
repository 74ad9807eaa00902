"""Lets Pulumi's engine use a profile that `aws login` made, which its own AWS library may not know."""

import hashlib
import json
import os
import re
import shlex
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dayfly.home import write_private

_LIFE = timedelta(minutes=1)  # botocore renews keys that have less than this left


def engine_environment(folder: Path) -> dict[str, str]:
    """Names a copy of the user's AWS config, in which each such profile also has a `credential_process`."""
    file = Path(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser().absolute()
    try:
        config = file.read_text("utf-8")
    except (OSError, ValueError):
        return {}
    sections = re.split(r"(?m)^(?=\[)", config)
    if (bridged := "".join(map(_with_process, sections))) == config:
        return {}
    copy = folder / f"aws-config-{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}"
    write_private(copy, bridged)
    return {"AWS_CONFIG_FILE": str(copy)}


def _with_process(section: str) -> str:
    """botocore prefers `login_session`, so the process does not call itself."""
    profile = re.match(r"""\[(?:profile +)?["']?(.+?)["']?\]""", section)
    keys = re.findall(r"(?m)^(\w+) *=", section)
    if not profile or "login_session" not in keys or "credential_process" in keys:
        return section
    command = shlex.join([sys.executable, "-P", "-m", __name__, profile[1]])
    return re.sub(r"(?m)^(?=login_session)", lambda _: f"credential_process = {command}\n", section)


def _print_keys(profile: str) -> None:
    import botocore.session

    keys = botocore.session.Session(profile=profile).get_credentials().get_frozen_credentials()
    answer = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key, "SessionToken": keys.token}
    json.dump({"Version": 1, "Expiration": (datetime.now(UTC) + _LIFE).isoformat(), **answer}, sys.stdout)


if __name__ == "__main__":
    _print_keys(sys.argv[1])
