"""Whole models: frozen graphs with their signatures and assets, read and written."""
