"""From a program to a plan. driver.py lists the stages in order, and the other files each hold one."""
