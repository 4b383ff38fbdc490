"""Writing labelled images in the formats that detectors read."""
