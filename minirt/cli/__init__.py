"""The `minirt` command. A subcommand such as `run` is a function `run_command` of the parsed arguments."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

from minirt.cli.arguments import parse_arguments
from minirt.cli.plugins import load_plugin
from minirt.core.errors import MinirtError, out_of_memory, printable
from minirt.core.system import CLOSED_PIPE_ERROR

# What a shell reports for a command that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141
# The commands that share a module. Each other one has a module of its own name.
SHARED_MODULES = {
    "models": ("info", "run"),
    "bench": ("bench", "demo"),
    "check": ("check", "try"),
    "plugins": ("kernels",),
    "course": ("lessons", "grade", "emulate"),
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    try:
        try:
            arguments = parse_arguments(argv)
            for path in dict.fromkeys(map(os.path.abspath, getattr(arguments, "plugin", ()))):
                load_plugin(path)
            command = arguments.command
            module = next((name for name, commands in SHARED_MODULES.items() if command in commands), command)
            getattr(importlib.import_module(f"minirt.cli.{module}"), f"{command}_command")(arguments)
        finally:
            print(end="", flush=True)  # so that a closed pipe shows here, and not while Python exits
    except MinirtError as error:
        return fail(str(error))
    except MemoryError as error:
        return fail(str(out_of_memory(error)))
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if error.errno not in (CLOSED_PIPE_ERROR, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on exit
        return PIPE_CLOSED if error.errno != errno.ENOSPC else fail(f"cannot write the output: {error.strerror}")
    return 0


def fail(message: str) -> int:
    print("minirt: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1
