"""The metrics of the text-to-image papers, for a model or for a folder of any generator's images."""
