"""The yardstick: a small detector on a pretrained backbone, which learns a data set in minutes."""
