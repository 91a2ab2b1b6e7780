"""Weights of 4 to 8 bits with a scale for each group of inputs, as language models need."""
