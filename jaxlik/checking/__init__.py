"""`model.check`: tests a user's density before its estimates are believed."""
