"""Optimizers. They know only vectors, and never call the objective from compiled code."""
