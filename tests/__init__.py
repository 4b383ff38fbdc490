"""A package, since torch-fidelity installs another of this name, which would otherwise come first."""
