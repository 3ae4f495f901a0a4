"""From a program to a run: runner.py keeps a plan for each shape, which planner.py gets from driver.py."""
