"""The data sets that we make ourselves."""
