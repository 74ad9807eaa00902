name: circle
description: Makes a bucket, trains a model, evaluates it, and publishes it if it is good enough
runtime:
  name: python
  options:
    toolchain: pip # or Pulumi takes the Python of any uv or Poetry project above this folder
config:
  aws:region: us-east-1
