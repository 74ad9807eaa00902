"""RunPod: GPU pods, which are containers, over its REST API."""
