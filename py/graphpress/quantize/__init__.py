"""From a float graph and sample data to a smaller, faster graph."""
