"""Tells by its name whether a file is of a kind that people write, and not a job's result."""

import re

_PROGRAM = re.compile(r"(?i)(\.(pyx?|ipynb|(ba)?sh|c|cc|cpp|cuh?|h|hpp|rs|jl|r|lua)|(^|/)makefile)$")
_SETTINGS = re.compile(r"(?i)(\.(ya?ml|toml|cfg|ini|gin|j2|jinja)|(^|/)requirements[^/]*\.txt)$")


def is_program(path: str) -> bool:
    return bool(_PROGRAM.search(path))


def is_source(path: str) -> bool:
    """A program, or its settings. JSON is not, since checkpoints are full of it."""
    return is_program(path) or bool(_SETTINGS.search(path))
