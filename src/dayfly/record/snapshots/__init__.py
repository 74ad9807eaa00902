"""Snapshots in the store: each is the job's folders, as they were at one moment."""
