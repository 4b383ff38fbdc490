"""Caption encoders, and the frozen image networks and losses with which they are trained."""
