"""What follows from an estimate: intervals, tests and residuals."""
