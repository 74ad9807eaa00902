"""DigitalOcean: GPU Droplets, with Spaces as the store."""
