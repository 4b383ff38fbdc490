"""Labelled data sets from a model."""
