"""Starting a run, and driving its stack until the run has ended."""
