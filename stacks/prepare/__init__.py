"""From a job to a priced plan, in `plan.py`. Nothing here starts the engine."""
