"""The `minirt` command. Each subcommand is a module here, with a `main` that takes the parsed arguments."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

from minirt.cli.arguments import make_parser
from minirt.core.errors import MinirtError, out_of_memory, printable

# What a shell reports for a command that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141
MODULES = {"try": "tryout"}  # a keyword cannot be imported


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    try:
        try:
            arguments = make_parser().parse_args(argv)
            importlib.import_module(f"minirt.cli.{MODULES.get(arguments.command, arguments.command)}").main(arguments)
        finally:
            print(end="", flush=True)  # so that a closed pipe shows here, and not while Python exits
    except MinirtError as error:
        return fail(str(error))
    except MemoryError as error:
        return fail(str(out_of_memory(error)))
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on exit
        return PIPE_CLOSED if error.errno == errno.EPIPE else fail(f"cannot write the output: {error.strerror}")
    return 0


def fail(message: str) -> int:
    print("minirt: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1
