"""Optional dependencies, imported only by the features that need them."""

import importlib
import sys
from typing import Any

from whatwhere.errors import WhatwhereError


def require(module: str, extra: str) -> Any:
    """Import `module`, which comes with the named extra of this package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise WhatwhereError(
            f"This needs {module}, which could not be imported ({error}). "
            f'Add it with: {sys.executable} -m pip install "whatwhere[{extra}]"'
        ) from None
