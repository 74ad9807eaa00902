"""The store and the run record, the only channel between launcher and machine."""
