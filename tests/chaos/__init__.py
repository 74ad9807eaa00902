"""Seeded faults against the emulators. docs/dev/testing.md is the manual."""
