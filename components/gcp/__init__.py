"""Google Cloud: Compute Engine VMs on demand, as Spot VMs and through Flex-start."""
