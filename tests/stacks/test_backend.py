import re

import pytest

from dayfly.errors import UsageError
from dayfly.stacks.engine import backend


def test_shared_state_without_a_key_is_refused_and_each_variable_in_the_hint_mends_it(monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://team/state")
    with pytest.raises(UsageError, match="s3://team/state") as refused:
        backend.new_owner("project", "stack", "name")
    named = re.findall("[A-Z_]{10,}", refused.value.hint)
    assert len(named) == 2
    for variable in named:
        with monkeypatch.context() as patch:
            patch.setenv(variable, "a key")
            assert backend.new_owner("project", "stack", "name").passphrase_file is None


def test_a_relative_state_folder_is_recorded_whole_and_found_without_its_query(monkeypatch, workdir):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file://state?no_tmp_dir=true")
    owner = backend.new_owner("project", "stack", "name")
    assert owner.backend == f"file://{workdir}/state?no_tmp_dir=true"
    assert backend.folder_of(owner) == workdir / "state"
