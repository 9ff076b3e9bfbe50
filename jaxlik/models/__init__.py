"""Constructors of built-in models. Each builds a Model, and none has a loop of its own."""
