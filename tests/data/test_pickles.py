import argparse
import contextlib
import pickle
import sys
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from whatwhere.data.reading.pickles import read_embeddings, read_pickle
from whatwhere.errors import WhatwhereError

# Written by cPickle in Python 2.7.18, with NumPy 1.16.6.
PYTHON_2 = {
    0: b"(lp1\n(lp2\nS'caf\\xc3\\xa9'\np3\naV\\u7f3a\naacnumpy.core.multiarray\n_reconstruct\np4\n(cnumpy\nndarray\n"
    b"p5\n(I0\ntS'b'\ntRp6\n(I1\n(I1\nI2\ntcnumpy\ndtype\np7\n(S'f4'\nI0\nI1\ntRp8\n(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
    b"S'\\x00\\x00\\x00?\\x00\\x00\\x80\\xbf'\ntbacnumpy.core.multiarray\nscalar\np9\n(g7\n(S'i8'\nI0\nI1\ntRp10\n"
    b"(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbS'\\x07\\x00\\x00\\x00\\x00\\x00\\x00\\x00'\ntRp11\na(dp12\nI0\nS'<end>'\np13\n"
    b"saL100000000000000000000L\na.",
    2: b"\x80\x02]q\x01(]q\x02(U\x05caf\xc3\xa9q\x03X\x03\x00\x00\x00\xe7\xbc\xbaecnumpy.core.multiarray\n"
    b"_reconstruct\nq\x04cnumpy\nndarray\nq\x05K\x00\x85U\x01b\x87Rq\x06(K\x01K\x01K\x02\x86cnumpy\ndtype\nq\x07U\x02f4"
    b"K\x00K\x01\x87Rq\x08(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x08\x00\x00\x00?\x00\x00\x80"
    b"\xbftbcnumpy.core.multiarray\nscalar\nq\th\x07U\x02i8K\x00K\x01\x87Rq\n(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff"
    b"\xff\xffK\x00tbU\x08\x07\x00\x00\x00\x00\x00\x00\x00\x86Rq\x0b}q\x0cK\x00U\x05<end>q\rs\x8a\t\x00\x00\x10c-^\xc7k"
    b"\x05e.",
}

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
protocols = st.integers(0, pickle.HIGHEST_PROTOCOL)
number_types = npst.boolean_dtypes() | npst.integer_dtypes() | npst.unsigned_integer_dtypes() | npst.floating_dtypes()
arrays = npst.arrays(number_types, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
atoms = st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4) | st.binary(max_size=4)
values = st.recursive(
    atoms
    | st.frozensets(atoms, max_size=2)
    | arrays
    | arrays.map(np.transpose)
    | number_types.flatmap(npst.from_dtype),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(atoms, inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickles") / "data.pickle"

    def saved(data):
        path.write_bytes(data)
        return path

    return saved


@pytest.mark.parametrize("protocol", PYTHON_2)
def test_python_2(saved, protocol):
    names, array, scalar, words, long = read_pickle(saved(PYTHON_2[protocol]))
    assert (names, scalar, words, long) == (["café".encode().decode("latin1"), "缺"], 7, {0: "<end>"}, 10**20)
    assert (type(array), array.dtype, array.tolist()) == (np.ndarray, np.float32, [[0.5, -1]])
    assert array.flags.writeable


@seeded
@given(values, protocols)
def test_plain_data_comes_back(saved, value, protocol):
    np.testing.assert_equal(read_pickle(saved(pickle.dumps(value, protocol))), value)


@seeded
@given(values, protocols, st.integers(0), st.integers(0, 255))
def test_damage_gives_a_value_or_our_error(saved, value, protocol, place, byte):
    data = bytearray(pickle.dumps(value, protocol))
    with pytest.raises(WhatwhereError, match=r"data\.pickle is damaged"):
        read_pickle(saved(data[: place % len(data)]))
    data[place % len(data)] = byte
    with contextlib.suppress(WhatwhereError):
        read_pickle(saved(data))


def test_ordered_and_circular_containers(saved):
    circle = [OrderedDict(b=1, a=2)]
    circle.append(circle)
    found = read_pickle(saved(pickle.dumps(circle)))
    assert list(found[0].items()) == [("b", 1), ("a", 2)] and found[1] is found


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (argparse.Namespace(), "a reference to the code"),
        (print, "a reference to the code '.*print'"),
        (np.array([1, None]), "NumPy objects or texts"),
        (np.array(["a"]), "NumPy objects or texts"),
        (np.zeros(1, [("a", "f4")]), "NumPy objects or texts"),
        ({"a": [np.dtype("f4")]}, "a class or a type"),
        (set, "a class or a type"),
    ],
)
def test_all_else_is_refused(saved, protocol, value, cause):
    with pytest.raises(WhatwhereError, match=rf"data\.pickle holds {cause}"):
        read_pickle(saved(pickle.dumps(value, protocol)))


@pytest.mark.parametrize("stream", ["cos\nmkdir\n(V{}\ntR.", "(V{}\nios\nmkdir\n.", "cthis\ns\n."])
def test_nothing_is_imported_or_run(saved, tmp_path, stream):
    with pytest.raises(WhatwhereError, match="refused as unsafe"):
        read_pickle(saved(stream.format((tmp_path / "made").as_posix()).encode()))
    assert not (tmp_path / "made").exists() and "this" not in sys.modules


def test_missing_file(tmp_path):
    with pytest.raises(WhatwhereError, match=r"absent\.pickle cannot be read"):
        read_pickle(tmp_path / "absent.pickle")


@pytest.mark.parametrize("form", [np.asarray, list, np.ndarray.tolist])
def test_embeddings(saved, form):
    vectors = np.arange(24.0).reshape(2, 3, 4)
    found = read_embeddings(saved(pickle.dumps(form(vectors), 2)))
    assert (found.dtype, found.tolist()) == (np.float32, vectors.tolist())


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.zeros((2, 4)), r"the shape \(2, 4\)\. .* images x captions x vector size"),
        ([np.zeros((2, 4)), np.zeros((3, 4))], "rows of different lengths"),
        ({"a": 1}, "something other than numbers"),
        ([[["1"]]], "something other than numbers"),
        (np.zeros((2, 0, 4)), "no text vectors"),
        ([[[0.0]], [[1e300]]], "NaN or infinity for image 1"),
    ],
)
def test_wrong_embeddings(saved, value, cause):
    with pytest.raises(WhatwhereError, match=rf"data\.pickle holds {cause}"):
        read_embeddings(saved(pickle.dumps(value)))
