"""The `dayfly` command. `commands/` parses, `dayfly.stacks` does the work, and `views/` prints."""
