"""Frozen image networks, and the files of pretrained models."""
