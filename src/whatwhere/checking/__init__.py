"""What is in a data set, and all that is wrong with it. Nothing here imports PyTorch."""

from whatwhere.checking.report import Report, check

__all__ = ["Report", "check"]
