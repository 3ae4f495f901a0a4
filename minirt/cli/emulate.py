"""`minirt emulate`: runs a command with emulated GPUs."""

import os
from argparse import Namespace

from minirt.core.errors import FileError, InputError
from minirt.emulator.rig import environment


def main(arguments: Namespace) -> None:
    command = arguments.program[arguments.program[:1] == ["--"] :]
    if not command:
        raise InputError("give the command to run, as in `minirt emulate -- python script.py`")
    try:
        os.execvpe(command[0], command, environment())
    except OSError as error:
        raise FileError(f"cannot run {command[0]}: {error.strerror}") from None
