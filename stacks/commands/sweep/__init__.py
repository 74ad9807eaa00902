"""`dayfly sweep`: one job over a grid of values."""
