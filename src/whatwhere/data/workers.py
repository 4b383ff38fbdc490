"""Work in other processes: for speed, or where a library may crash on a damaged file."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress


class Crashed(Exception):
    """The process ended on the task whose answer was next. The argument is that task's place."""


def in_processes[Task, Answer](
    work: Callable[[Task], Answer], tasks: Sequence[Task], count: int = 1
) -> Iterator[Answer]:
    """`map`, in plain processes. `multiprocessing` would fork the caller's threads, or else run its script again."""
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONUNBUFFERED": ""}
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for index, worker in enumerate(workers):
            assert worker.stdin
            with suppress(OSError), worker.stdin:  # If it has ended already, its first answer will be missing.
                pickle.dump((work, tasks[index::count]), worker.stdin)
        for index in range(len(tasks)):
            answers = workers[index % count].stdout
            assert answers
            try:
                answer = pickle.load(answers)
            except (EOFError, pickle.UnpicklingError) as error:
                raise Crashed(index) from error
            if isinstance(answer, Exception):
                raise answer
            yield answer


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # So nothing that is printed gets among the answers.
        work, tasks = pickle.load(sys.stdin.buffer)
        for task in tasks:
            try:
                answer = work(task)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
