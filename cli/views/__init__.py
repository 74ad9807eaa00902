"""How results are printed, under the name of the command or the thing that is shown."""
