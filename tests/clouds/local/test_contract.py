import contextlib
import os
import signal

import pytest

from dayfly.components.local import inventory
from tests.components.contract_suite import ProviderContract, World


class TestLocal(ProviderContract):
    @pytest.fixture
    def world(self, home):
        @contextlib.contextmanager
        def unreachable():
            def refuse(*_):
                raise PermissionError(13, "Permission denied")

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(inventory, "_machine_status", refuse)
                patch.setattr(inventory, "_found_machine", refuse)
                yield

        def machines():
            return sorted(home.glob("machines/*"))

        return World(
            job={"provider": "local", "run": "sleep 600"},
            plugins=(),
            billing=machines,
            everything=machines,
            lose=lambda pid: os.killpg(int(pid), signal.SIGKILL),
            unreachable=unreachable,
        )
