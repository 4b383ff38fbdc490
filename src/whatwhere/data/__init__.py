"""Annotated image folders: readers, writers, the decoded-image cache and batches."""
