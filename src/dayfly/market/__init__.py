"""GPUs, offers and cost."""
