"""Samples and labels, from every kind of source."""
