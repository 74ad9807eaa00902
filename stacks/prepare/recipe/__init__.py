"""What can be checked of a recipe before any money is spent."""
