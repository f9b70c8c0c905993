"""The main loop of a local worker: read tasks from standard input, reply on standard output."""

import faulthandler
import mmap
import os
import pickle
from typing import Any, BinaryIO

STDIN, STDOUT, STDERR = 0, 1, 2


def _load_context(context_message: bytes) -> Any:
    """Unpickle the context, leaving its arrays in the file that all workers memory-map."""
    path, header, byte_ranges = pickle.loads(context_message)
    with path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pickle.loads(header, buffers=[memory[start:end] for start, end in byte_ranges])


def _detach_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the request and reply pipes to descriptors that model code does not use."""
    requests = os.fdopen(os.dup(STDIN), "rb")
    replies = os.fdopen(os.dup(STDOUT), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, STDIN)
    os.dup2(STDERR, STDOUT)
    # A forked child that kept the reply pipe open would hide the worker's crash from the parent.
    os.register_at_fork(after_in_child=lambda: os.dup2(null_descriptor, replies.fileno()))
    return requests, replies


def main() -> None:
    """Run tasks until the parent kills this process."""
    faulthandler.enable()  # A crash writes its traceback to the log.
    requests, replies = _detach_pipes()
    import sklearn.linear_model  # noqa: F401  Imported while the parent reads the data.

    from foldstack.exceptions import FoldstackError, describe_exception
    from foldstack.execution.task import TaskError, run_task

    context_message, context = b"", None
    while True:
        new_context_message, task_message = pickle.load(requests)
        if new_context_message is not None:
            context_message, context = new_context_message, None
        reply: object
        try:
            if context is None:
                context = _load_context(context_message)
            reply = run_task(context, pickle.loads(task_message))
        except (TaskError, FoldstackError) as error:
            reply = error
        except Exception as error:
            reply = TaskError(describe_exception(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
