name: dayfly
description: Trains one job on an ephemeral machine
runtime:
  name: python
  options:
    toolchain: pip # or Pulumi takes the Python of any uv or Poetry project above this folder
    virtualenv: .venv
config:
  job:
    type: string
    description: The job spec, relative to this file
    default: examples/quickstart/job.yaml
