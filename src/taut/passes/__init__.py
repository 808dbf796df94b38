"""Rewrites of a graph. Each takes a graph and gives one that computes the same."""
