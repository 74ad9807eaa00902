"""The flags and weights with which datasets say that a row or an answer must not be learnt."""

from typing import Any

from dayfly.data.cells import columns_line, ignore_hint, is_empty, number_of
from dayfly.data.columns import TURN_KEY, Record
from dayfly.data.omissions import LeftOutError
from dayfly.errors import UsageError

_WEIGHTS = (
    *("weight", "loss_weight", "loss_scale", "loss", "loss_mask", "step_loss_mask"),
    *("train", "training", "trainable", "learn", "label"),
)
_MASKS = ("mask", "masked")  # true for a turn that is not learnt
# Columns that may mark a bad row, but may as well be what the row is about.
_MAYBE_WEIGHTS = ("loss_weight", "sample_weight", "training", "keep")
_MAYBE_LABELS = (
    *("label", "desirable", "is_desirable", "good", "is_good", "correct", "is_correct"),
    *("accepted", "approved", "thumbs_up", "chosen", "preferred", "loss"),
)
_AGAINST = ("rejected", "is_rejected", "bad", "is_bad", "skip", "exclude", "excluded")
_VERDICTS = ("rating", "feedback", "quality", "verdict")  # which more often hold a score
_BAD = ("false", "bad", "undesirable", "rejected", "thumbs_down")
_UNCLEAR = {*_MAYBE_WEIGHTS, *_MAYBE_LABELS, *_AGAINST, *_VERDICTS}


def check_row(record: Record, is_example: bool) -> None:
    """Leaves out a row that is marked as bad. A label beside plain text or a preference is something else."""
    named = record.columns.named
    for name in record.all("weight"):
        if (weight := number_of(record.filled[name])) == 0:
            raise LeftOutError(f"`{name}` is false or 0")
        if weight == 1:
            record.take(name)
        elif "weight" in named or (weight is not None and name == "weight"):
            raise _unsupported(record, name)
    for name in record.all("label") if is_example or "label" in named else ():
        label, is_flag = number_of(record.filled[name]), name != "label" or "label" in named
        # Sets that were made for a classifier keep their class in `label`.
        answer = _word(record.filled.get(record.first("completion")))
        is_false = _word(record.filled[name]) == "false" and answer not in ("false", "no")
        if label == 1:
            record.take(name)
        elif label in (0, -1) and (is_flag or is_false):
            raise LeftOutError(f"`{name}` is false or 0")
        elif "label" in named:
            raise UsageError(f"`{name}` is neither true nor false", "Make it true for the rows to learn.")


def refuse_unclear(record: Record, answer: str, is_example: bool) -> None:
    """Refuses a row that an unread column may mark as bad, unless the column only repeats the answer."""
    for name in sorted(record.filled.keys() & _UNCLEAR - record.read.keys()):
        word, number = _word(value := record.filled[name]), number_of(value)
        if name.endswith("weight") and number not in (None, 0, 1):
            raise _unsupported(record, name)
        is_bad = (
            word == "true" if name in _AGAINST else word in _BAD if name in _VERDICTS else number in (0, -1)
        )
        is_repeat = word == _word(answer) and (name, word) != ("label", "false")
        if is_bad and not is_repeat and (is_example or name in _MAYBE_WEIGHTS):
            fix = "remove them from the file" if name in _AGAINST else f"set {columns_line('label', name)}"
            hint = f"To leave such rows out, {fix}. To learn them, set {columns_line('ignore', name)}."
            raise UsageError(f"`{name}: {value}` may mark a bad answer, or be a class", hint)


def _unsupported(record: Record, name: str) -> UsageError:
    hint = f"A row is learnt (1) or not (0). {ignore_hint(name)}"
    return UsageError(f"`{name}: {str(record.filled[name])[:20]}` is not supported", hint)


def is_off(key: str, value: object) -> bool:
    """Whether this key of a turn says that it is not learnt."""
    return (key in _WEIGHTS and number_of(value) == 0) or (key in _MASKS and number_of(value) == 1)


def is_learnt(fields: dict[str, Any]) -> bool:
    """Removes the flags from the fields of an answer."""
    flags = {key: fields[key] for key in (*_WEIGHTS, *_MASKS) if key in fields and not is_empty(fields[key])}
    if number_of(flags.get("label", 1)) not in (0, 1):  # a class, such as the turn's intent
        del flags["label"]
    for key, value in flags.items():
        given, ignore = f"`{key}: {str(value)[:20]}`", ignore_hint(TURN_KEY + key)
        if key == "mask" and _word(value) not in ("true", "false"):
            hint = f"Write `weight: 0` on the turns that are not to be learnt. {ignore}"
            raise UsageError(f"{given} may mean learnt or not learnt", hint)
        if number_of(fields.pop(key)) not in (0, 1):
            raise UsageError(f"{given} is not supported", f"An answer is learnt (1) or not (0). {ignore}")
    return not any(is_off(key, value) for key, value in flags.items())


def _word(value: object) -> str:
    return str(value).strip().lower().rstrip(".")
