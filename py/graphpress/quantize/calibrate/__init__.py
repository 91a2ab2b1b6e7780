"""Gathers statistics from samples, and chooses ranges, gains and weights from them."""
