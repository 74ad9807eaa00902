"""Self-contained HTML pages with charts. Pure: values in, text out."""
