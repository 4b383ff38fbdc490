"""Work in other processes."""

import sys
from pathlib import Path

import pytest

from whatwhere import WhatwhereError
from whatwhere.data import bulk
from whatwhere.data.images import load_image
from whatwhere.data.workers import Crashed, in_processes


def test_answers_come_in_order_whatever_is_printed_or_on_the_path(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('welcome')")
    monkeypatch.setattr(sys, "path", [tmp_path, *sys.path])
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    assert list(in_processes(abs, range(0, -7, -1), 3)) == list(range(7))
    assert list(in_processes(print, ["x" * 20_000])) == [None]


def test_an_error_comes_back_as_itself():
    with pytest.raises(ValueError, match="seven"):
        list(in_processes(int, ["6", "seven"]))


def test_a_process_that_ends_before_it_has_its_tasks_has_crashed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "no number")
    with pytest.raises(Crashed):
        list(in_processes(len, ["x" * 2**21]))


@pytest.mark.parametrize("many", [1, 100])
def test_a_file_that_has_gone_is_named(monkeypatch, tmp_path, many):
    monkeypatch.setattr(bulk, "MANY_FILES", many)
    with pytest.raises(WhatwhereError, match=r"gone\.png cannot be read"):
        list(bulk.for_files(load_image, [(str(Path(tmp_path, "gone.png")), None)], 1))
