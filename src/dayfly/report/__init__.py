"""Reports over many runs. Pure: receipts in, figures out."""
