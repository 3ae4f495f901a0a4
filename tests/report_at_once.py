"""A pytest plugin that prints each failure as it happens, so that a run which is killed still leaves them."""

import sys


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)
