"""One model fitted to many data sets: the members, their batches, and inference for all at once."""
