"""What `fit` and `learn` found, as plain data that a scheme file keeps."""

import enum
from collections import Counter
from dataclasses import dataclass


class SubproblemStatus(enum.StrEnum):
    """How the subproblem (7) of one anchor ended."""

    OPTIMAL = "optimal"
    """Within `tol` of the bound 1/2; or, in at most three dimensions, a scan of the whole support
    followed by ascent found no shift that gains more than `tol`. The second rests on a search, and
    where rows bind it is claimed only for a model whose gradient is continuous."""
    LOCAL = "local"
    """Feasible, and ascent found no better shift. A better one may exist elsewhere in the support."""
    LIMIT = "limit"
    """Feasible, and still improving when the steps or rounds ran out."""
    INFEASIBLE = "infeasible"
    """In at most three dimensions: no shift of the scan or the ascent helps to meet the gradient rows.
    The anchor gets no shift."""
    UNRESOLVED = "unresolved"
    """No measure that meets the gradient rows was found, though one may exist. The anchor gets no shift."""


@dataclass(frozen=True)
class SupportScore:
    """One support [-max_shift, max_shift]^d, scored on anchors that were each held aside in turn.

    `gain_error` is the standard error of the difference in average radius from "no shift".
    """

    max_shift: float
    average_radius: float
    accuracy: float
    gain_error: float


@dataclass(frozen=True)
class FitReport:
    """The support that `fit` chose and why, and per anchor the end of its subproblem.

    `values` are those of (7), with the paper's -1/2, and None where no feasible measure was found.
    `binding` says where the best single shift broke a gradient row, so that the master was run. These
    and `statuses` are empty if `max_shift` is 0, for then nothing is solved. `validation` is empty if
    `max_shift` was given. A candidate's accuracy may lie `accuracy_allowance` below that of no shift, which
    is 0 unless the network seems to have been trained on the anchors.
    """

    max_shift: float
    gradient_bound: float | None
    samples: int
    seed: int
    statuses: tuple[SubproblemStatus, ...]
    values: tuple[float | None, ...]
    binding: tuple[bool, ...]
    validation: tuple[SupportScore, ...]
    validation_inputs: int
    validation_draws: int
    accuracy_allowance: float

    @property
    def binding_count(self) -> int:
        """The number of anchors with binding gradient rows."""
        return sum(self.binding)

    def __str__(self) -> str:
        support = f"at most {self.max_shift:.4g} per coordinate" if self.max_shift else "none"
        lines = [f"Shift: {support} ({'chosen by validation' if self.validation else 'as given'})"]
        if self.statuses:
            counts = Counter(self.statuses)
            tally = ", ".join(f"{counts[s]} {s}" for s in SubproblemStatus if counts[s])
            lines.append(f"Subproblems: {tally}")
            if self.gradient_bound is not None:
                lines.append(f"Gradient rows (bound {self.gradient_bound:.4g}) bind at {self.binding_count}")
        if self.validation:
            lines.append(
                f"Validation ({self.validation_inputs} anchors held aside, {self.validation_draws} draws):"
            )
            lines.append("  max_shift  average radius  accuracy")
            lines += [
                f"  {c.max_shift:9.4g}  {c.average_radius:14.3f}  {c.accuracy:8.3f}"
                + ("  chosen" if c.max_shift == self.max_shift else "")
                for c in self.validation
            ]
        if self.accuracy_allowance:
            lines.append(
                "The network fits the anchors as if trained on them, which flatters no shift: "
                f"{self.accuracy_allowance:g} of its accuracy was discounted."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class TrainingScore:
    """The map after `step` steps, scored on the held-back inputs. Step 0 stands for Gaussian smoothing.

    `gain_error` is the standard error of the difference in average radius from Gaussian smoothing.
    """

    step: int
    average_radius: float
    accuracy: float
    gain_error: float


@dataclass(frozen=True)
class LearnReport:
    """What `learn` trained, and its checks on the held-back inputs.

    The scheme has the map of `kept_step`. That is 0 if no map beat Gaussian smoothing, which the scheme then
    is. If the inputs were not `labelled`, accuracy means agreement with the classifier's clean predictions.
    """

    architecture: str
    parameters: int
    seed: int
    labelled: bool
    augment: tuple[str, ...]
    training_inputs: int
    planned_steps: int
    kept_step: int
    validation: tuple[TrainingScore, ...]
    validation_inputs: int
    validation_draws: int

    def __str__(self) -> str:
        lines = [
            f"Map: {self.architecture}, {self.parameters:,} parameters",
            f"Training: {self.validation[-1].step} of {self.planned_steps} steps on {self.training_inputs} "
            f"inputs, with {'their labels' if self.labelled else 'the classes that the model gives them'}"
            + (f", augmented ({', '.join(self.augment)})" if self.augment else ""),
            f"Validation ({self.validation_inputs} inputs held back, {self.validation_draws} draws):",
            "      step  average radius  accuracy",
        ]
        lines += [
            f"  {c.step or 'Gaussian':>8}  {c.average_radius:14.3f}  {c.accuracy:8.3f}"
            + ("  chosen" if c.step == self.kept_step else "")
            for c in self.validation
        ]
        if not self.kept_step:
            lines.append("The map was no better than Gaussian smoothing, so it was not kept.")
        return "\n".join(lines)


Status, Candidate = SubproblemStatus, SupportScore  # Older pickles use these names.
