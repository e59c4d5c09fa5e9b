"""`sip.check_duality`."""

from typing import Any

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.duality.checker import check
from pyomo_sip.duality.report import DualityReport
from pyomo_sip.exchange import Context, Control, Settings
from pyomo_sip.interface.compiler import compile_model
from pyomo_sip.interface.dualizing import require_dual
from pyomo_sip.interface.solving import check_options, default_backend


def check_duality(model: Any, *, time_limit: float | None = 60.0) -> DualityReport:
    """Test whether the model and its dual have the same value. The model is left as it is."""
    seconds, compiled = check_options(Settings.tol, Settings.prove, time_limit), compile_model(model)
    require_dual(compiled)
    program = compiled.program

    def row(i: int) -> str:
        source = compiled.finite[i]
        if source.is_bound:
            return f"the {source.side} bound of '{source.component.name}'"
        for family in program.columns:
            weights = family.coefficients[np.flatnonzero(family.support == i)]
            if abs(weights[:, :1]).sum() and not abs(weights[:, 1:]).sum():
                return f"the mass row '{source.component.name}'"
        return f"the row '{source.component.name}'"

    settings = Settings(backend=default_backend(program), tol=tols.SIGNIFICANT)  # Bounds matter, not digits.
    context = Context(settings, Control(seconds, max_rounds=12 if program.kernels else None))
    with np.errstate(all="ignore"):
        return check(program, compiled.sense, context, lambda j: f"'{compiled.variables[j].name}'", row)
