"""An error's code crosses the engine, which passes only text, and nobody is shown it."""

from typing import get_args

import pulumi
import pytest

from dayfly.components.machine import plain_errors, sending_error_code
from dayfly.errors import SEND_CODES, DayflyError, ErrorCode, ProviderError
from dayfly.stacks.engine.driver import PulumiFailure, errors_in, refusal_in


def printed(wrapper, error):
    with pytest.raises((pulumi.RunError, DayflyError)) as raised, wrapper():
        raise error
    return f"error: {raised.value}"


@pytest.mark.parametrize("wrapper", [plain_errors, sending_error_code])
@pytest.mark.parametrize("code", [*get_args(ErrorCode), None])
def test_the_launcher_gets_the_code_and_shows_only_the_text(monkeypatch, wrapper, code):
    monkeypatch.setenv(SEND_CODES, "1")
    output = printed(wrapper, ProviderError("no", "Try later.", code=code))
    failure = PulumiFailure(errors_in(output), output)
    assert (failure.code, failure.what) == (code, "no\nTry later.")
    assert [failure.output] == failure.__notes__ == ["error: no\nTry later."]
    assert refusal_in(failure, "runpod") == (None if code == "overtaken" else code)


@pytest.mark.parametrize("wrapper", [plain_errors, sending_error_code])
def test_a_plain_pulumi_up_shows_no_code(monkeypatch, wrapper):
    monkeypatch.delenv(SEND_CODES, raising=False)
    assert printed(wrapper, ProviderError("no", code="price_limit")) == "error: no"


def test_without_a_code_the_plugins_own_words_decide():
    output = "error: api error VcpuLimitExceeded: You have requested more vCPU capacity"
    assert refusal_in(PulumiFailure(output, output), "aws") == "quota_exceeded"
