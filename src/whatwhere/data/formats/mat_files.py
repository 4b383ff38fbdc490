"""MATLAB files, each parsed once and handed to the format that it is in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere.data.dataset import Problem
from whatwhere.data.formats import lsp, mpii
from whatwhere.data.reading.folder import Folder
from whatwhere.data.reading.records import Record
from whatwhere.data.workers import Crashed, in_processes

_FORMATS = {"joints": lsp.records, "RELEASE": mpii.mat_records}


def _parse(path: Path) -> dict[str, Any] | str:
    """Its variables, or why it cannot be read."""
    from scipy.io import loadmat  # Slow to import, and few data sets need it.

    try:
        return loadmat(path, variable_names=list(_FORMATS), simplify_cells=True)
    except Exception as error:  # SciPy raises many types on damaged files.
        return "save it again with -v7" if isinstance(error, NotImplementedError) else str(error).rstrip(".")


def _parse_all(paths: list[Path]) -> Iterator[dict[str, Any] | str]:
    """In another process, since one wrong byte can crash SciPy's reader."""
    while paths:
        try:
            yield from in_processes(_parse, paths)
            return
        except Crashed as crash:
            paths = paths[crash.args[0] + 1 :]
            yield "it is damaged"


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each LSP or MPII file."""
    paths = folder.annotation_files(".mat")
    for path, variables in zip(paths, _parse_all(paths), strict=True):
        if isinstance(variables, str):
            folder.problems.append(Problem("unreadable MATLAB file", path, variables))
            continue
        for name, records in _FORMATS.items():
            if name in variables:
                yield from records(folder, path, variables[name])
