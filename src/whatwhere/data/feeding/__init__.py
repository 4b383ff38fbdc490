"""From samples to the batches of a training step."""
