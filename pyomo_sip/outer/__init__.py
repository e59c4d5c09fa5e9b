"""Methods that solve a task through a sequence of simpler ones."""

from collections.abc import Generator

from pyomo_sip.program import Outcome, Task

Method = Generator[Task, Outcome, Outcome]
"""A method has a task solved by writing `outcome = yield task`, and returns the outcome of its own."""
