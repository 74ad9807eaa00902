import itertools

import pytest

from dayfly.retry import backoff, retry


def failing(*errors):
    remaining = list(errors)

    def action():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return action


def test_it_waits_between_calls_until_one_succeeds():
    waits = []
    action = failing(OSError(1), OSError(2))
    assert retry(action, OSError, [1, 2, 3], wait=lambda error, s: waits.append((*error.args, s))) == "done"
    assert waits == [(1, 1), (2, 2)]


def test_the_last_error_is_raised_when_the_pauses_run_out():
    with pytest.raises(OSError, match="second"):
        retry(failing(OSError("first"), OSError("second")), OSError, [0])


@pytest.mark.parametrize("error", [ValueError(), OSError("lasting")])
def test_other_errors_are_raised_at_once(error):
    with pytest.raises(type(error)):
        retry(failing(error), OSError, [0], when=lambda error: error.args != ("lasting",))


def test_backoff_doubles_up_to_its_limit():
    assert list(itertools.islice(backoff(1, 5), 5)) == [1, 2, 4, 5, 5]
