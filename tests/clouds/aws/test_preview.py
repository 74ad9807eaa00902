"""The pull request comment, from the real engine and the stand-in plugins."""

import json

import pytest

from tests.cli.test_preview import commit, git, write
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.command.plugin import Command
from tests.clouds.kit.plugin import on_path
from tests.harness import dayfly

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_the_comment_shows_the_resources_that_a_change_adds_and_creates_none(aws, job, ssh, home, tmp_path):
    git("init", "-b", "main")
    commit({"job.json": json.dumps(job)})
    changes = {
        "options": {"aws": ssh},
        "secrets": ["NOT_SET"],
        "hooks": dict.fromkeys(["before_launch", "after_teardown"], f"touch {tmp_path}/ran"),
        "inputs": {
            "rows": {
                "url": "s3://theirs/rows",
                "credentials": {"access_key_id_env": "NO_ID", "secret_access_key_env": "NO_KEY"},
            }
        },
    }
    lost = {"regions": ["us-east-1"], "options": {"aws": {"subnet": "subnet-0123456789abcdef0"}}}
    write({"job.json": json.dumps(job | changes), "lost.json": json.dumps(job | lost)})

    with on_path(lambda: AwsPlugin(aws), tmp_path / "aws"), on_path(Command, tmp_path / "command"):
        comment = dayfly("preview", "job.json", "lost.json", "--markdown", "--base", "main", expect=1).stdout

    assert "+ aws:ec2/keyPair:KeyPair\n+ command:local:Command x2\n" in comment
    assert "\n  aws:ec2/instance:Instance\n" in comment
    assert "  aws:iam/role:Role\n" in comment and "an IAM role that writes this run's record" in comment
    assert "the size of the input `rows`" in comment
    assert "**engine failed**" in comment and "this account has no `subnet-0123456789abcdef0`" in comment
    assert aws.contents() == [] and aws.seen("PUT") == []
    assert not home.exists() and not (tmp_path / "ran").exists()
