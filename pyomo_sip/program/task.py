"""A program, with all else that the pipeline is told about it."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

from pyomo_sip.arrays import Array
from pyomo_sip.program.points import Samples
from pyomo_sip.program.program import Program


@dataclass(frozen=True)
class Task:
    program: Program
    integer: Array | None = None
    """Marks the integer variables."""
    caps: Mapping[int, float] = field(default_factory=dict)
    """The greatest density of each measure that has one."""
    seeds: Samples | None = None
    """Cuts and atoms that an earlier solve found useful."""
    guide: Array | None = None
    """An earlier solution, to choose the variables' units by."""
    sign: float = 0.0
    """Turns the program's values into the model's, for the log. At 0 its rounds are not logged."""
    may_split: bool = False
    """Whether to look for independent blocks. Parts of a program that was looked at are not worth it."""
    executor: Executor | None = None
    reductions: int = 0
    """How many reductions led to this program."""

    @property
    def dual(self) -> "Task":
        seeds = self.seeds and self.seeds.dual
        return Task(self.program.dual, seeds=seeds, sign=-self.sign, reductions=self.reductions)

    def reduced_to(self, program: Program) -> "Task":
        return Task(program, sign=self.sign, reductions=self.reductions + 1)
