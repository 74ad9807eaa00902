"""This computer: a detached session of processes as the instance, a folder as the OS volume."""
