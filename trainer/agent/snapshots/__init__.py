"""Watching the job's folders, storing them at good moments, and putting them back."""
