"""The model families, their presets, and the model file."""
