"""A host that the user has: a detached session of processes as the instance, a folder as the OS volume."""
