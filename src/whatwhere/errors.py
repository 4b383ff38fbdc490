"""The one error type that users are meant to see, and the one warning."""

import warnings
from contextlib import AbstractContextManager


class WhatwhereError(ValueError):
    """Bad input or a bad state. The message names the cause and the remedy, and is shown with no traceback."""


class UnreadText(UserWarning):
    """A caption was drawn, but some of it was cut or not understood."""


def unread_ignored() -> AbstractContextManager[object]:
    """For drawing captions that the user did not write."""
    return warnings.catch_warnings(action="ignore", category=UnreadText)
