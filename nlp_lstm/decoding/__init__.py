"""Text generation over a step function."""
