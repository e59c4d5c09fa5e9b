"""Keyed random streams. No global random state is read or changed."""

import enum
import math

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing.checks import Array


class Purpose(enum.IntEnum):
    """What a stream is for. Under one seed, streams with different purposes are independent.

    The numbers are part of every seeded result, so they never change.
    """

    FITTING = 0
    VALIDATION = 1
    SELECTION = 2
    ESTIMATION = 3
    PREDICTION = 4
    SEQUENTIAL = 5
    PROBE = 6
    TRAINING = 7
    INITIALISATION = 8
    HOLDING_BACK = 9


class Stream:
    """Draws of N(0, sigma^2 I), each with one uniform number, keyed by a seed, a purpose and integers.

    The k-th draw is the same however the draws are cut into batches, and on every device, up to
    rounding. The bits come from NumPy, since torch's CPU generator keeps only 32 bits of a seed, too
    few to keep streams apart. NumPy's own normal sampler takes twice as long as a small network, so the
    normal distribution function is inverted here, in torch, on 32 bits a number.
    """

    def __init__(self, like: Tensor, sigma: float, seed: int, purpose: Purpose, *key: int) -> None:
        """`like` gives the shape, type and device of one draw."""
        normal, uniform = np.random.SeedSequence(seed, spawn_key=(int(purpose), *key)).spawn(2)
        self._bits = np.random.SFC64(normal)
        self._uniform = np.random.Generator(np.random.SFC64(uniform))
        self._like = like
        self._sigma = sigma

    def normal(self, count: int) -> Tensor:
        """The next `count` Gaussian draws, (count, *shape)."""
        size, dtype = self._like.numel(), self._like.dtype
        bits = self._bits.random_raw((count, (size + 1) // 2))
        words = torch.from_numpy(bits.view(np.int32)).to(self._like.device)
        # Converting in place saves a second buffer, and with it a twentieth of a small network's time.
        draws = words.view(dtype).copy_(words) if dtype == torch.float32 else words.to(dtype)
        draws = draws[:, :size].contiguous()
        # Uniform in (-1, 1): the largest words round to 2^31, which must not become 1.
        draws.mul_(2.0**-31 * (1 - max(torch.finfo(dtype).eps / 2, 2.0**-32)))
        return draws.erfinv_().mul_(math.sqrt(2) * self._sigma).view(count, *self._like.shape)

    def uniform(self, count: int) -> Array:
        """The next `count` numbers of [0, 1), independent of the Gaussian draws."""
        return self._uniform.random(count)
