"""Rewrites that keep what a float graph computes."""
