"""What came of one trial, as plain data that can leave a process."""

import traceback

import numpy as np

from minirt.core.errors import MinirtError
from minirt.core.immutable import Record
from minirt.dispatch.backend import open_backend
from minirt.plugins.user_functions import Declined
from minirt.testing.suite import THREAD_COUNTS, Trial, run_trial


class Verdict(Record):
    kind: str  # failures of one kind are taken for the same bug
    message: str = ""

    @property
    def failed(self) -> bool:
        return self.kind not in (PASSED, SKIPPED)


PASSED, SKIPPED, CRASHED, HUNG = "passed", "skipped", "crashed", "hung"
FENCED = "ran into an unreadable page"


def judge(trial: Trial) -> Verdict:
    kernel = trial.subject.kernel
    if reason := kernel.refusal(trial.case.node):
        return Verdict(SKIPPED, f"it {reason}")
    try:
        expected = trial.case.expected()
    except (MinirtError, ValueError, IndexError) as error:  # shrinking can leave an index out of range
        return Verdict(SKIPPED, f"the reference cannot run it: {error}")
    try:
        with np.errstate(all="ignore"):  # overflow and NaN are in the data on purpose
            has_threads = open_backend(kernel.device).is_host and not kernel.in_python
            run_trial(trial, expected, THREAD_COUNTS if has_threads else (1, 1))
    except Declined as error:
        return Verdict(SKIPPED, str(error))
    except Exception as error:
        return Verdict(type(error.__cause__ or error).__name__, describe(error))
    return Verdict(PASSED)


def describe(error: Exception) -> str:
    if isinstance(error, MinirtError) and error.__cause__:
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        users = [frame for frame in frames if not frame.filename.endswith("user_functions.py")]
        hint = "To refuse a kind of node, raise NotImplementedError: such cases are skipped."
        return f"{error}\n{''.join(traceback.format_list(users))}{hint}"
    if isinstance(error, MinirtError | AssertionError) and str(error):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
