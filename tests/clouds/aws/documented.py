"""The policy that docs/providers/aws.md gives users. The tests launch under it, so it cannot fall behind."""

import json
import re

from tests.tools import ROOT

LAUNCHER_POLICY = json.loads(
    re.search(r"```json\n(.*?)```", (ROOT / "docs/providers/aws.md").read_text(), re.S)[1]
)
