"""The randomised classifier z -> f(z + shift), and the count of its votes under Gaussian noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing.checks import Integers
from optimal_smoothing.classifier import Classifier
from optimal_smoothing.scheme.learned import LearnedMap
from optimal_smoothing.scheme.noise import Stream
from optimal_smoothing.scheme.shifts import Measures, ShiftRule, Sites


@dataclass(eq=False, repr=False)
class Voter:
    """Everything that decides a vote. It is what a worker needs, and all that it is sent.

    The shift comes from `sites` and `measures`, or from the `learned` map. With neither there is none.
    """

    classifier: Classifier
    sigma: float
    sites: Sites | None = None
    measures: Measures | None = None
    learned: LearnedMap | None = None

    def __post_init__(self) -> None:
        self._shifts = self.measures is not None and bool(self.measures.shifts.any())
        self._rules: dict[torch.dtype, ShiftRule] = {}

    def count(
        self,
        inputs: Tensor,
        stream: Stream,
        n: int,
        batch_size: int,
        without: Sequence[Integers] | None = None,
    ) -> Integers:
        """Votes per input and class, (k, classes seen), on the next n draws, which the inputs share.

        Each input goes through the network in batches of its own, so its count does not depend on
        the other inputs, even in rounding. `without` lists, for each input, anchors to hold aside.
        """
        rule = self._rule(inputs[0])
        if rule:
            batch_size = min(batch_size, rule.largest_batch)
            projected = [rule.project_input(x, without[i] if without else None) for i, x in enumerate(inputs)]
        votes = np.zeros((len(inputs), 2), dtype=np.int64)
        for done in range(0, n, batch_size):
            noise = stream.normal(min(batch_size, n - done))
            if rule:
                projected_noise, uniform = rule.project_noise(noise), stream.uniform(len(noise))
            for i, x in enumerate(inputs):
                if rule:
                    batch = rule.draw(projected[i], projected_noise, uniform).add_(noise).add_(x)
                else:
                    batch = noise.add_(x) if i == len(inputs) - 1 else noise + x
                if self.learned:
                    batch = self.learned(batch)
                tally = np.bincount(self.classifier.classes(batch).cpu().numpy())
                if len(tally) > votes.shape[1]:
                    votes = np.pad(votes, [(0, 0), (0, len(tally) - votes.shape[1])])
                votes[i, : len(tally)] += tally
        return votes

    def _rule(self, like: Tensor) -> ShiftRule | None:
        if self.sites is None or self.measures is None or not self._shifts:
            return None
        if like.dtype not in self._rules:
            self._rules[like.dtype] = ShiftRule(self.sites, self.measures, like)
        return self._rules[like.dtype]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rules": {}}
