"""Readers of model formats. Each gives an `ir.Module`."""
