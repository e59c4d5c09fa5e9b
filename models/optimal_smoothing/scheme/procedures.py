"""Cohen, Rosenfeld and Kolter's CERTIFY and PREDICT, and a sequential CERTIFY, for any `Voter`."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from optimal_smoothing.checks import positive, whole
from optimal_smoothing.scheme import confidence, options
from optimal_smoothing.scheme.confidence import ABSTAIN
from optimal_smoothing.scheme.noise import Purpose, Stream
from optimal_smoothing.scheme.shifts import Floats
from optimal_smoothing.scheme.voting import Voter


class Prediction(NamedTuple):
    """The result for one input of many. `seconds` is its share of the time that its worker took."""

    position: int
    label: int
    radius: float
    seconds: float


class SequentialPrediction(NamedTuple):
    """The class if the radius asked for is certified, else ABSTAIN, and the estimation draws used."""

    label: int
    draws: int


class Sampling:
    """The checked options of one call."""

    def __init__(
        self, n0: int, n: int, alpha: float, batch_size: int, seed: int | None, share_noise: bool = False
    ) -> None:
        self.n0 = whole(n0, "n0")
        self.n = whole(n, "n")
        self.alpha = positive(alpha, "alpha", below=1)
        self.batch_size = whole(batch_size, "batch_size")
        self.seed = options.entropy(seed)
        self.share_noise = bool(share_noise)


@dataclass(frozen=True)
class InputGroup:
    """Inputs that are classified on the same draws: a single one, unless noise is shared."""

    inputs: Floats
    positions: list[int]
    sampling: Sampling

    def tensor(self, voter: Voter) -> Tensor:
        return torch.tensor(self.inputs, device=voter.classifier.device)

    def stream(self, voter: Voter, inputs: Tensor, purpose: Purpose) -> Stream:
        """Keyed by the input's position, or by 0 if noise is shared, so that grouping never matters."""
        key = 0 if self.sampling.share_noise else 1 + self.positions[0]
        return Stream(inputs[0], voter.sigma, self.sampling.seed, purpose, key)

    def predictions(self, labels: list[int], radii: list[float], start: float) -> list[Prediction]:
        seconds = (time.perf_counter() - start) / len(labels)
        return [Prediction(*row, seconds) for row in zip(self.positions, labels, radii, strict=True)]


def certify(voter: Voter, group: InputGroup) -> list[Prediction]:
    """Guess each input's class on n0 draws, then bound its share of the votes on n others."""
    start, inputs, s = time.perf_counter(), group.tensor(voter), group.sampling
    selection = voter.count(inputs, group.stream(voter, inputs, Purpose.SELECTION), s.n0, s.batch_size)
    guesses = selection.argmax(axis=1)
    votes = voter.count(inputs, group.stream(voter, inputs, Purpose.ESTIMATION), s.n, s.batch_size)
    hits = confidence.votes_for(votes, guesses)
    radii = confidence.certified_radius(hits, s.n, s.alpha, voter.sigma).tolist()
    labels = [int(guess) if radius > 0 else ABSTAIN for guess, radius in zip(guesses, radii, strict=True)]
    return group.predictions(labels, radii, start)


def predict(voter: Voter, group: InputGroup) -> list[Prediction]:
    """Take each input's most frequent class on n draws, if its lead is significant. The radius is 0."""
    start, inputs, s = time.perf_counter(), group.tensor(voter), group.sampling
    votes = voter.count(inputs, group.stream(voter, inputs, Purpose.PREDICTION), s.n, s.batch_size)
    labels = [confidence.significant_winner(row, s.alpha) for row in votes]
    return group.predictions(labels, [0.0] * len(labels), start)


def certify_at_least(voter: Voter, group: InputGroup, radius: float) -> SequentialPrediction:
    """Guess the class of one input, then draw until `radius` is certified or is out of reach."""
    inputs, s = group.tensor(voter), group.sampling
    guess = voter.count(inputs, group.stream(voter, inputs, Purpose.SELECTION), s.n0, s.batch_size).argmax()
    stream = group.stream(voter, inputs, Purpose.SEQUENTIAL)
    hits = drawn = 0
    for draws, level in confidence.looks(radius / voter.sigma, s.n, s.alpha):
        hits += int(voter.count(inputs, stream, draws - drawn, s.batch_size)[0, guess : guess + 1].sum())
        drawn = draws
        certified = float(confidence.certified_radius(hits, drawn, level, voter.sigma))
        if certified > 0 and certified >= radius:
            return SequentialPrediction(int(guess), drawn)
        # Giving up claims nothing, so it spends none of alpha.
        if confidence.largest_radius(hits, drawn, level, voter.sigma) < radius:
            break
    return SequentialPrediction(ABSTAIN, drawn)


Outcome, Verdict = Prediction, SequentialPrediction  # Older pickles use these names.
