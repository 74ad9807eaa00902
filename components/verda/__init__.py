"""Verda: VMs in Finland, with any S3 bucket as the store."""
