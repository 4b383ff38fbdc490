"""Work in other processes: for speed, or where a library may crash on a damaged file."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from whatwhere.errors import WhatwhereError


class Crashed(Exception):
    """The process ended on the task whose answer was next. The argument is that task's place."""


def in_processes[Task, Answer](
    work: Callable[[Task], Answer], tasks: Sequence[Task], count: int = 1
) -> Iterator[Answer]:
    """`map`, in plain processes. `multiprocessing` would fork the caller's threads, or else run its script again."""
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for index, worker in enumerate(workers):
            assert worker.stdin
            pickle.dump((work, tasks[index::count]), worker.stdin)
            worker.stdin.close()
        for index in range(len(tasks)):
            answers = workers[index % count].stdout
            assert answers
            try:
                answer = pickle.load(answers)
            except (EOFError, pickle.UnpicklingError) as error:
                raise Crashed(index) from error
            if isinstance(answer, WhatwhereError):
                raise answer
            yield answer


def _serve() -> None:
    work, tasks = pickle.load(sys.stdin.buffer)
    for task in tasks:
        try:
            pickle.dump(work(task), sys.stdout.buffer)
        except WhatwhereError as error:
            pickle.dump(error, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
