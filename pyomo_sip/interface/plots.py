"""Figures of a result. Each function draws on `ax`, or on new axes, and returns them."""

from typing import Any

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.domains.sampling import axis, mesh
from pyomo_sip.errors import SipError
from pyomo_sip.interface.result import Result
from pyomo_sip.modeling.measure import Atoms


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise SipError("Plots need matplotlib. Install the extra `plot`: pip install '.[plot]'.") from error
    return pyplot.subplots(layout="constrained")[1]


def plot_slack(result: Result, constraint: Any, ax: Any = None) -> Any:
    """A ForAll's slack over a domain of one or two dimensions, with its contact points."""
    readout, program = result._readout, result._readout.compiled.program
    rows = [k for is_family, k in readout.compiled.places.get(id(constraint), ()) if is_family]
    if not rows or program.rows[rows[0]].geometry.dimension not in (1, 2) or readout.point is None:
        raise SipError(
            "plot_slack needs a result with a point, and one of its ForAlls over one or two "
            f"dimensions; '{constraint.name}' is none."
        )
    family, point, ax = program.rows[rows[0]], readout.point, _axes(ax)
    geometry, contacts = family.geometry, family.geometry.points[:0]
    if readout.multipliers is not None:
        contacts = np.concatenate([readout.multipliers.measures[k].points for k in rows])

    def slack(points: Array) -> Array:
        with np.errstate(all="ignore"):
            margins = [program.rows[k].cone.margin(program.field(k, point).values(points).T) for k in rows]
            return np.where(geometry.contains(points), np.min(margins, 0), np.nan)

    # An unbounded side is shown as far as the contact points suggest.
    reach = 3 * max(np.abs(contacts[np.abs(contacts) < tols.SAMPLED_REACH]).max(initial=0.0), 3.0)
    boxes = [
        (
            np.where(np.isinf(p.lower), np.minimum(p.upper, 0) - reach, p.lower),
            np.where(np.isinf(p.upper), np.maximum(p.lower, 0) + reach, p.upper),
        )
        for p in geometry.pieces
    ]
    contacts = contacts[(np.abs(contacts) < tols.SAMPLED_REACH).all(1)] if not geometry.bounded else contacts
    if geometry.dimension == 1:
        for lower, upper in boxes:
            inside = contacts[(contacts >= lower) & (contacts <= upper)]
            line = np.union1d(axis(lower[0], upper[0], 2001), inside)
            ax.plot(line, slack(line[:, None]), color="C0")
        ax.plot(geometry.points[:, 0], slack(geometry.points), ".", color="C0")
        ax.axhline(0.0, color="0.6", linewidth=0.8)
        marks = contacts[:, 0], slack(contacts)
        ax.set(xlabel=family.variable, ylabel="slack")
    else:
        corners = np.vstack([geometry.points, *boxes])
        sides = [axis(lo, hi, 201) for lo, hi in zip(corners.min(0), corners.max(0), strict=True)]
        image = ax.pcolormesh(*sides, slack(mesh(sides)).reshape(len(sides[0]), -1).T, shading="nearest")
        ax.figure.colorbar(image, ax=ax, label="slack")
        marks = contacts[:, 0], contacts[:, 1]
        ax.set(xlabel=f"{family.variable}[0]", ylabel=f"{family.variable}[1]")
    ax.plot(*marks, "o", color="C3", clip_on=False, label="contact points")
    ax.set_title(constraint.name)
    ax.legend()
    return ax


def plot_atoms(measure: Any, ax: Any = None) -> Any:
    """A solved Measure, or any `Atoms`, in one or two dimensions. A cone's masses are shown as norms."""
    atoms = measure if isinstance(measure, Atoms) else getattr(measure, "atoms", None)
    if atoms is None or atoms.points.shape[1:] not in ((), (1,), (2,)):
        raise SipError("plot_atoms needs Atoms, or one solved Measure, in one or two dimensions.")
    ax, masses = _axes(ax), atoms.masses
    if masses.ndim > 1:
        masses = np.sqrt((masses**2).sum(tuple(range(1, masses.ndim))))
    if atoms.points.shape[1:] == (2,):
        areas = 20 + 300 * np.abs(masses) / np.abs(masses).max(initial=tols.TINY)
        dots = ax.scatter(*atoms.points.T, s=areas, c=masses)
        ax.figure.colorbar(dots, ax=ax, label="mass")
    else:
        ax.vlines(atoms.points.ravel(), 0.0, masses)
        ax.plot(atoms.points.ravel(), masses, "o")
        ax.axhline(0.0, color="0.6", linewidth=0.8)
        ax.set(xlabel="point", ylabel="mass")
    return ax


def plot_bracket(result: Result, ax: Any = None) -> Any:
    """The bracket that each round suggested, and the checked one at the end. Infinite sides are left out."""
    ax = _axes(ax)
    steps = np.arange(1, len(result.history) + 2)
    for name in ("upper", "lower"):
        values = np.array([getattr(entry, name) for entry in (*result.history, result)])
        ax.plot(steps, np.where(np.isfinite(values), values, np.nan), "o-", label=f"{name} bound")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="round (the last point is the result)", ylabel="objective")
    ax.legend()
    return ax
