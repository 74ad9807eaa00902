"""Amazon EC2, through pulumi-aws."""
