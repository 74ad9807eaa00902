"""`dayfly compare`: providers side by side, from bench results and receipts."""
