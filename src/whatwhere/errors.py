"""The one error type that users are meant to see."""


class WhatwhereError(ValueError):
    """Bad input or a bad state. The message names the cause and the remedy, and is shown with no traceback."""


class UnreadText(UserWarning):
    """A caption was drawn, but some of it was cut or not understood."""
