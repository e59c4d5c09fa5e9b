"""Times `sip.solve` beside what a user would otherwise run, in one process, on one thread.

    hand    an expert's exchange loop, tuned for each job and stopped at a violation of 1e-9
    grid    scipy.optimize.linprog on 10,000 points, whose answers violate their constraints
    remez   scipy.signal.remez at grid_density=1024, for the filters

Our time runs from a built Pyomo model to the result, compilation included. Each figure is the least
CPU time of five rounds, in which the contestants take turns. Name jobs as arguments to run only those.
The longest filter races only against remez: its hand loop is so slow that it would flatter the means.
"""

import math
import statistics
import sys
import time

from _jobs import JOBS, Robust

import pyomo_sip as sip

ONLY_AGAINST_REMEZ = "fir-1001"
TARGETS = {"smooth": 0.5, "proved": 1.5, "robust": 4.0, "filters": 1.0}
WORST_SMOOTH = 1.5


def timed(run, prepare):
    """CPU seconds per call, and the last answer. Quick calls are repeated until the clock resolves them."""
    spent = calls = 0
    while spent < 0.1:
        argument = prepare()
        start = time.process_time()
        answer = run(argument)
        spent, calls = spent + time.process_time() - start, calls + 1
    return spent / calls, answer


def race(name):
    """Seconds by contestant. Raises if one of ours, or the hand loop, misses the known value."""
    job = JOBS[name]
    runs = {
        "hand": (lambda _: job.hand(), tuple),
        "ours": (lambda model: sip.solve(model, prove=False), job.model),
    }
    if not isinstance(job, Robust) and job.d == 1:
        runs["proved"] = (lambda model: sip.solve(model, prove=True, time_limit=60), job.model)
    if job.remez:
        runs["remez"] = (lambda _: job.remez(), tuple)
    if name == ONLY_AGAINST_REMEZ:
        del runs["hand"]
    seconds = dict.fromkeys(runs, math.inf)
    for _ in range(5):
        for who, (run, prepare) in runs.items():
            spent, answer = timed(run, prepare)
            seconds[who] = min(seconds[who], spent)
            if isinstance(answer, sip.Result):
                if answer.status != "optimal" or (who == "proved" and not answer.proved):
                    raise RuntimeError(f"{name}, {who}: {answer}")
                answer = answer.objective
            if who != "remez" and abs(answer - job.value) > 1e-8 * max(1, abs(job.value)):
                raise RuntimeError(f"{name}, {who}: {answer} is not {job.value}")
    if job.grid and job.n <= 60:  # On the 401-tap filter the grid takes minutes.
        seconds["grid"] = timed(lambda _: job.grid(), tuple)[0]
    return seconds


def main(names):
    columns = ("hand", "ours", "proved", "remez", "grid")
    headings = "".join(f"{who:>9}" for who in columns)
    print(f"{'job, ms':12}{headings}{'ours/hand':>11}{'proved/hand':>13}{'ours/remez':>12}")
    groups = {group: [] for group in TARGETS}
    for name in names:
        seconds, kind = race(name), "robust" if isinstance(JOBS[name], Robust) else "smooth"
        line = "".join(f"{1e3 * seconds[who]:9.1f}" if who in seconds else " " * 9 for who in columns)
        ratios = (
            (kind, "ours", "hand", 11),
            ("proved", "proved", "hand", 13),
            ("filters", "ours", "remez", 12),
        )
        for group, who, peer, width in ratios:
            if raced := who in seconds and peer in seconds:
                groups[group].append(seconds[who] / seconds[peer])
            line += f"{groups[group][-1]:{width}.2f}" if raced else " " * width
        print(f"{name:12}{line}", flush=True)
    for group, ratios in groups.items():
        if ratios:
            mean = f"geometric mean {statistics.geometric_mean(ratios):.2f} (target {TARGETS[group]})"
            print(
                f"{group}: {mean}, worst {max(ratios):.2f}"
                + f" (target {WORST_SMOOTH})" * (group == "smooth")
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(JOBS))
