"""`dayfly preview --markdown` and `--offline`. Nothing here runs the job's code or leaves anything behind."""
