"""Compiles a graph ahead of time, with XLA, for a C++ program to link."""
