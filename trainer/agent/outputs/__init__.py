"""Checking and storing what the job made."""
