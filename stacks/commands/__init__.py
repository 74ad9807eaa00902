"""What each command does, under the command's name. `dayfly.cli` parses and prints."""
