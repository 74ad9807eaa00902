"""Vast.ai: containers on a market of independent hosts."""
