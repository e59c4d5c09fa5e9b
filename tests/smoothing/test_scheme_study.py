"""The digits case study, in its small form."""

import runpy
from pathlib import Path


def test_the_digits_study_shows_the_gain_beside_its_baselines(tmp_path):
    study = runpy.run_path(str(Path(__file__).parents[2] / "case_studies" / "digits_smoothing.py"))
    (figures,) = study["main"](tmp_path, small=True).values()
    gaussian, best_sigma, nearest, fitted, learned, fine_tuned = figures.values()
    assert min(fitted[0], learned[0], fine_tuned[0]) > 1.5 * max(gaussian[0], best_sigma[0])
    assert min(fitted[1], learned[1], nearest[1]) >= gaussian[1] > 0.6
    assert (tmp_path / "digits_smoothing.png").stat().st_size > 10_000
