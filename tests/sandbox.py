"""The environment of a test or a benchmark: a home of its own, and none of the developer's accounts."""

import functools
import os
import sys
from pathlib import Path

from tests import minio as minio_server
from tests.clouds.kit.server import Response, Server

AMBIENT = (
    "AWS_",
    "GOOGLE_",
    "GCE_",
    "CLOUDSDK_",
    "DIGITALOCEAN_",
    "SPACES_",
    "PULUMI_",
    "DAYFLY_",
    "STORAGE_",
    "VERDA_",
    "DATACRUNCH_",
    "VAST_",
    "RUNPOD_",
    "GITHUB_",
)


@functools.cache
def _no_aws_account():
    """A plan asks AWS for prices if it finds keys. MinIO's must not take a test there."""
    server = Server()
    error = "<ErrorResponse><Error><Code>InvalidClientTokenId</Code></Error></ErrorResponse>"
    server.route("*", "/{path*}", lambda request, path: Response(403, error))
    return server.url


def variables(root):
    """To set, once all that begin like `AMBIENT` are unset."""
    values = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DAYFLY_HOME": root / "dayfly",
        "PULUMI_HOME": root / "pulumi",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "AWS_ACCESS_KEY_ID": minio_server.ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": minio_server.SECRET_KEY,
        "AWS_CONFIG_FILE": root / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": root / "aws-credentials",
        "AWS_EC2_METADATA_DISABLED": "true",
        **{f"AWS_ENDPOINT_URL_{service}": _no_aws_account() for service in ("STS", "EC2", "PRICING")},
        "XDG_CONFIG_HOME": root / "config",
        "CLOUDSDK_CONFIG": root / "gcloud",
        "NO_GCE_CHECK": "true",
    }
    return {name: str(value) for name, value in values.items()}
