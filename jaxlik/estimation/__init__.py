"""From a model and data to an estimate and its verdict."""
