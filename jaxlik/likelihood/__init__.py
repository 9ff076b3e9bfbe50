"""From a user's function to compiled log-likelihood, score and information."""
