"""`notify`: the message about a run, its webhook, and who has posted it."""
