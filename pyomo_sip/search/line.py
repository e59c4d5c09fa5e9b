"""Local minima on an interval, all refined together: bracketed Newton steps, and zooming at kinks."""

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.search.margin import Margin, least_gain
from pyomo_sip.search.scan import Scan

_ZOOM = np.linspace(-1, 1, 17)


def refine(
    margin: Margin, scan: Scan, margins: Array, channel: Array, position: Array, noise: Array, rough: float
) -> tuple[Array, Array]:
    """The minimisers (N, 1) near these scan points, and which of them are smooth interior minima."""
    line = scan.points[:, 0]
    points, smooth = line[position], ~scan.pinned[position]
    pending = np.flatnonzero(smooth)
    if not len(pending):
        return points[:, None], smooth
    here, channel, noise = position[pending], channel[pending], noise[pending]
    best, lowest = line[here], margins[channel, here]
    start, end = left, right = line[here - 1], line[here + 1]
    down = (margins[channel, here - 1] - lowest) / (best - left)
    up = (margins[channel, here + 1] - lowest) / (right - best)
    t = np.where(down + up > 0, (left + best + (right - left) * down / (down + up)) / 2, best)
    done = np.zeros(len(pending), bool)
    for _ in range(6):
        value, slope, bend = margin.jets(t[:, None], channel, scan.piece)
        better = (value <= lowest + noise) & ~done
        left, right = np.where(slope < 0, t, left), np.where(slope > 0, t, right)
        target = t - slope / bend
        fits = (bend > 0) & (target >= left) & (target <= right)
        gain = np.where(fits, slope * (t - target) / 2, np.abs(slope) * (right - left))
        settled = better & (gain <= least_gain(value, noise, rough))
        best = np.where(better, np.where(settled & fits, target, t), best)
        lowest = np.where(better, value, lowest)
        done |= settled
        if done.all():
            break
        t = np.where(fits, target, (left + right) / 2)
    else:
        rest = ~done
        best[rest] = _zoom(margin, scan, best[rest], start[rest], end[rest], channel[rest], noise[rest])
        smooth[pending[rest]] = False
    points[pending] = best
    return points[:, None], smooth


def _zoom(
    margin: Margin, scan: Scan, t: Array, start: Array, end: Array, channel: Array, noise: Array
) -> Array:
    width, rows = np.maximum(t - start, end - t), np.arange(len(t))
    for _ in range(24):
        trial = np.clip(t[:, None] + width[:, None] * _ZOOM, start[:, None], end[:, None])
        values = margin.at(trial.reshape(-1, 1), np.repeat(channel, len(_ZOOM)), scan.piece)
        values = values.reshape(trial.shape)
        t, width = trial[rows, values.argmin(1)], width / 8
        if (np.ptp(values, axis=1) <= 4 * noise).all():
            break
    return t
