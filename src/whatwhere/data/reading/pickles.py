"""Pickle files as plain data. Nothing that a file names is imported or called."""

import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from whatwhere.errors import WhatwhereError


class _Refused(Exception):
    """The file holds something other than plain data. The argument says what."""


@dataclass(frozen=True)
class _Maker:
    """Stands for a function or class that a file names, and builds the same value in a way of our own."""

    make: Callable[..., Any]


class _NumberType:
    """Stands for a NumPy dtype. A real one takes flags from the file that make it read numbers as pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufc]\d+", code):
            raise _Refused("NumPy objects or texts rather than numbers")
        self.dtype = np.dtype(code)


def _bytes(data: str | bytes | bytearray = b"", encoding: str = "latin1") -> bytes:
    """Python 2 wrote bytes as strings, and Python 3 does in the old protocols."""
    if encoding != "latin1":
        raise ValueError(f"bytes in the encoding {encoding!r}")
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


def _array(data: str | bytes, kind: _NumberType, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.frombuffer(_bytes(data), kind.dtype).reshape(shape, order=order)


_MAKERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": dict,
    "numpy.dtype": _NumberType,
    "numpy.ndarray": lambda: np.empty(0),  # Only ever an argument of the next.
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda kind, data: _array(data, kind, (), "C")[()],
    "numpy.core.numeric._frombuffer": lambda *arguments: _array(*arguments).copy(),
}


def _reduce(loader: Any) -> None:
    arguments, maker = loader.stack.pop(), loader.stack.pop()
    loader.stack.append(maker.make(*arguments))


def _build(loader: Any) -> None:
    state, target = loader.stack.pop(), loader.stack[-1]
    if isinstance(target, _NumberType):
        target.dtype = target.dtype.newbyteorder(state[1])
    elif isinstance(target, np.ndarray):
        shape, kind, fortran, data = state[-4:]
        array = _array(data, kind, shape, "F" if fortran else "C")
        checked: Any = 1, array.shape, array.dtype, False, array.tobytes()
        target.__setstate__(checked)
    else:
        raise _Refused("an instance of a class")


def _buffer(loader: Any) -> None:
    """Unlike the standard one, this takes no more memory than the file has bytes, whatever length it claims."""
    loader.stack.append(loader.read(*struct.unpack("<Q", loader.read(8))))


def _instance(_: Any) -> None:
    raise _Refused("an instance of a class")


class PlainLoader(pickle._Unpickler):
    """The loader that is written in Python, since only its instructions can be replaced."""

    read: Callable[[int], bytes]
    makers: ClassVar = _MAKERS
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **dict.fromkeys(pickle.INST + pickle.OBJ + pickle.NEWOBJ + pickle.NEWOBJ_EX, _instance),
        **dict.fromkeys(pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _instance),
        pickle.REDUCE[0]: _reduce,
        pickle.BUILD[0]: _build,
        pickle.BYTEARRAY8[0]: _buffer,
    }

    def find_class(self, module: str, name: str) -> _Maker:
        named = f"{module}.{name}"
        usual = named.replace("__builtin__.", "builtins.").replace("numpy._core.", "numpy.core.")
        if usual not in self.makers:
            if not self.read(1):  # The file ends in the middle of the name.
                raise EOFError
            raise _Refused(f"a reference to the code {named[:80]!r}")
        return _Maker(self.makers[usual])


def _refuse_stand_ins(value: Any) -> None:
    """A stand-in is left over if the file holds a class or a dtype itself."""
    containers = {list, tuple, set, frozenset, dict}
    waiting: list[Any] = [[value]]
    seen = set()
    while waiting:
        container = waiting.pop()
        if id(container) in seen:
            continue
        seen.add(id(container))
        items = [*container, *container.values()] if isinstance(container, dict) else container
        types = set(map(type, items))
        if types & {_Maker, _NumberType}:
            raise _Refused("a class or a type")
        if types & containers:
            waiting += [item for item in items if type(item) in containers]


def read_pickle(path: str | Path) -> Any:
    """The contents of a Python 2 or 3 pickle: plain containers, numbers, strings and numeric NumPy values only.

    Python 2's strings are decoded as Latin-1.
    """
    try:
        with Path(path).open("rb") as file:
            value = PlainLoader(file, encoding="latin1").load()
        _refuse_stand_ins(value)
    except OSError as error:
        raise WhatwhereError(f"{path} cannot be read: {error.strerror}. Check its path and its permissions.") from error
    except _Refused as error:
        raise WhatwhereError(
            f"{path} holds {error}, which is refused as unsafe. "
            "Save it again with only lists, dictionaries, strings, numbers and arrays of numbers."
        ) from error
    except Exception as error:  # Damaged instructions fail in every way that Python can.
        raise WhatwhereError(f"{path} is damaged, cut short or not a pickle. Copy or download it again.") from error
    return value


def read_array[Float: np.floating](path: str | Path, dtype: type[Float], axes: tuple[str, ...]) -> NDArray[Float]:
    """A pickled array, or nested lists of the same shape. `axes` names its dimensions for the error."""
    value = read_pickle(path)
    try:
        array = np.asarray(value)
    except ValueError:
        found = "rows of different lengths"
    else:
        if array.dtype.kind in "biuf" and array.ndim == len(axes):
            with np.errstate(over="ignore"):
                return array.astype(dtype, copy=False)
        found = f"the shape {array.shape}" if array.dtype.kind in "biuf" else "something other than numbers"
    raise WhatwhereError(f"{path} holds {found}. Save it as an array of {' x '.join(axes)}.")


def read_embeddings(path: str | Path) -> NDArray[np.float32]:
    """Text vectors, images x captions x size, from a file such as StackGAN's `char-CNN-RNN-embeddings.pickle`."""
    vectors = read_array(path, np.float32, ("images", "captions", "vector size"))
    if not vectors.size:
        raise WhatwhereError(f"{path} holds no text vectors. Give every image at least one.")
    for index, own in enumerate(vectors):
        if not np.isfinite(own).all():
            raise WhatwhereError(f"{path} holds NaN or infinity for image {index}. Compute its text vectors again.")
    return vectors
