"""Driving the Pulumi engine: finding it, its state backends and its locks."""
