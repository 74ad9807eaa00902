"""What the agent reports while it works."""
