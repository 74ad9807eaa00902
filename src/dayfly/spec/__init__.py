"""Job files: reading, checking and the resolved `JobSpec`."""
