"""A bench is a sweep over providers, whose runs leave results that outlive their records."""
