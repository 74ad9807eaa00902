"""Pure decisions about a run."""
