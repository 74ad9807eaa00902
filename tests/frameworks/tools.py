"""Orbax lives apart: beside transformers, JAX and SciPy would slow the start of every other training test."""

from tests.tools import own_environment


def orbax_python():
    return own_environment("orbax-checkpoint==0.12.13", "jax==0.10.2") / "python"


def prepare():
    orbax_python()
