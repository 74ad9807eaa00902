"""Dataset readers, shared by the launcher and the recipes."""
