"""MATLAB files, each parsed once and handed to the format that it is in."""

from collections.abc import Iterator

from whatwhere.data.dataset import Problem
from whatwhere.data.folder import Folder
from whatwhere.data.formats import lsp, mpii
from whatwhere.data.records import Record

_FORMATS = {"joints": lsp.records, "RELEASE": mpii.mat_records}


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each LSP or MPII file."""
    for path in folder.annotation_files(".mat"):
        from scipy.io import loadmat  # Slow to import, and few data sets need it.

        try:
            variables = loadmat(path, variable_names=list(_FORMATS), simplify_cells=True)
        except Exception as error:  # SciPy raises many types on damaged files.
            cause = "save it again with -v7" if isinstance(error, NotImplementedError) else str(error).rstrip(".")
            folder.problems.append(Problem("unreadable MATLAB file", path, cause))
            continue
        for name, records in _FORMATS.items():
            if name in variables:
                yield from records(folder, path, variables[name])
