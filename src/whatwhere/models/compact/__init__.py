"""`compact`: a global and an object pathway that learn in minutes."""
