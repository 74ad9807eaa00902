"""Running the job: its inputs, its environment and its processes."""
