"""Makes a job of a repository that has no spec: for `dayfly init`, and for a command after `--`."""
