"""`dayfly cost`: what runs have cost, from their receipts."""
