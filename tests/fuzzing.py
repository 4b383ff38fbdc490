"""Seeded damage to files, and limits within which a reader must deal with it."""

import copy
import json
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

ODD_VALUES = [
    *(None, True, "", " ", "x", "\0", "\ud800", "../..", "9" * 5000, "a" * 300, [], {}, [[]], [None] * 4, {"x": 1}),
    *(0, -1, 1, 2, 0.5, 1e-320, 1e308, -1e308, 2**31, 10**9, 10**30, 10**400, float("inf"), float("nan")),
]
ODD_WORDS = [
    *(b"", b"0", b"-1", b"1", b"0.5", b"1e308", b"1e999", b"nan", b"1000000000", b"9" * 5000, b"a" * 300, b"\0"),
    *(b"\xff", b"\n", b'"', b"[", b"[]", b"{}", b"[[1]]", b"null", b"..", b",", b"\xc2\xb2", b"&x [*x]"),
]


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key


def changed(document, rng):
    """A copy of parsed JSON in which one value is odd, gone, or that of a neighbour. Shallow ones come up as often."""
    root = [copy.deepcopy(document)]
    parent, key = root, 0
    while (inner := list(_places(parent[key]))) and (parent is root or rng.random() < 0.85):
        parent, key = rng.choice(inner)
    if (kind := rng.random()) < 0.15 and parent is not root:
        del parent[key]
    elif kind < 0.25:
        parent[key] = copy.deepcopy(parent[rng.choice(list(_places(parent)))[1]])
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return root[0]


def damaged(path, rng):
    """The file's contents with one fault, which mostly leaves its syntax whole."""
    content, kind = path.read_bytes(), rng.random()
    place = rng.randrange(len(content) + 1)
    if kind < 0.05:
        return content[:place]
    if kind < 0.15 or path.suffix in (".pickle", ".mat", ".png", ".jpg"):
        return content[:place] + rng.randbytes(1) + content[place + 1 :]
    if path.suffix == ".json":
        return json.dumps(changed(json.loads(content), rng), indent=1).encode()
    if kind < 0.3:
        lines = content.split(b"\n")
        lines[rng.randrange(len(lines))] = rng.choice([b"", *lines])
        return b"\n".join(lines)
    values = list(re.finditer(rb"(?<![</\w.])[\w.]+(?![=\w.])", content))
    start, end = rng.choice(values).span() if values else (0, 0)
    return content[:start] + rng.choice(ODD_WORDS) + content[end:]


class TookTooLong(BaseException):
    """No reader catches it."""


@contextmanager
def capped(seconds=10, memory=2**30):
    """At most so much time of the processor, and so many more bytes."""
    resource, statm = pytest.importorskip("resource"), Path("/proc/self/statm")
    if not statm.exists():
        pytest.skip("the memory in use is not known")

    def stop(*_):
        raise TookTooLong

    used, before = int(statm.read_text().split()[0]) * resource.getpagesize(), resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    resource.setrlimit(resource.RLIMIT_AS, (used + memory, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
