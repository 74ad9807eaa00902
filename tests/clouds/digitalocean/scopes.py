"""The scopes that the manual tells users to give, so that the tests prove them enough."""

import re

from tests.tools import ROOT


def _documented(token):
    rows = (ROOT / "docs/providers/digitalocean.md").read_text().splitlines()
    return {
        scope for row in rows if row.startswith(f"| {token}") for scope in re.findall(r"`(\w+:\w+)`", row)
    }


LAUNCHER, MACHINE = _documented("launch token"), _documented("machine token")
