runtime:
  name: python
  options:
    toolchain: pip # or Pulumi takes the Python of any uv or Poetry project above this folder
description: Holds dayfly's training jobs to a dayfly-policy.yaml
