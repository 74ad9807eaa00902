"""`TrainingMachine`: one machine that runs a script, with no job spec, store or agent."""
