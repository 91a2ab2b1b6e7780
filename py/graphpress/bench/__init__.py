"""Speed comparisons, and models to run them on."""
