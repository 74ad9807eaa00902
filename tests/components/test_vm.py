import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dayfly.components.vm import SshOptions
from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare import plan
from dayfly.stacks.prepare.providers import job_request
from dayfly.stacks.prepare.validate import validate_job

KEY = Ed25519PrivateKey.generate()
PUBLIC = KEY.public_key().public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH).decode()
PRIVATE = KEY.private_bytes(form.Encoding.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption()).decode()


def job(**options):
    spec = {"provider": "digitalocean", "gpu": "H100", "run": "true"}
    return {
        **spec,
        "options": {"digitalocean": {"ssh_public_key": PUBLIC, "ssh_cidr": "192.0.2.7"} | options},
    }


def test_a_key_file_is_frozen_as_text_without_its_comment(tmp_path, minio, workdir):
    (tmp_path / "id.pub").write_text(f"{PUBLIC} $(me)@laptop\n")
    storage = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
    spec = plan.make_plan(load(job(ssh_public_key=str(tmp_path / "id.pub")) | {"storage": storage})).spec
    (tmp_path / "id.pub").unlink()
    options = job_request(spec, "digitalocean").options
    assert (options.ssh_public_key, options.ssh_cidr) == (PUBLIC, "192.0.2.7/32")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"ssh_public_key": PRIVATE}, "this is a private key"),
        ({"ssh_public_key": PUBLIC[:-8]}, "not an OpenSSH public key"),
        ({"ssh_public_key": f"{PUBLIC}\n{PUBLIC}"}, "Give a single key"),
        ({"ssh_public_key": "/no/such/key.pub"}, "cannot be read"),
        ({"ssh_public_key": None}, "Give both, or neither"),
        ({"ssh_cidr": "anywhere"}, "not an IPv4 range"),
        ({"ssh_cidr": "192.0.2.7/24"}, "Write `192.0.2.7/32` or `192.0.2.0/24`"),
    ],
    ids=["private", "cut short", "two keys", "no file", "no key", "no range", "address in a range"],
)
def test_bad_ssh_options_are_explained(options, complaint, workdir):
    with pytest.raises(UsageError, match=complaint) as refused:
        validate_job(load(job(**options)))
    assert PRIVATE.splitlines()[1][:30] not in str(refused.value)


def test_ssh_to_a_closed_machine_says_how_to_open_one():
    with pytest.raises(UsageError, match="under `options.aws`"):
        SshOptions().ssh_user("aws", "ubuntu")
