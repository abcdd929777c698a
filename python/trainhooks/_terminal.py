"""Keeps a `print` from failing the step as the terminal closes.

The core then points the streams at /dev/null, but a write can come first, or be under way.
"""

import contextlib
import errno
import functools
import io
import sys


def write_or_drop(file: io.FileIO, data: bytes) -> int | None:
    try:
        return io.FileIO.write(file, data)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return len(data)


def forgive_writes(until: contextlib.ExitStack) -> None:
    for stream in sys.__stdout__, sys.__stderr__:
        buffer = getattr(stream, "buffer", None)
        file = getattr(buffer, "raw", buffer)  # with `python -u` there is no buffer between
        is_terminal = isinstance(file, io.FileIO) and not file.closed and file.isatty()
        if file and is_terminal and "write" not in vars(file):
            file.write = functools.partial(write_or_drop, file)
            until.callback(delattr, file, "write")
