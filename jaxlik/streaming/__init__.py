"""Fits to rows that are read piece by piece, by one process or by several."""
