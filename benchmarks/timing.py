"""Times jaxlik beside its peers in one run, and checks that their answers agree."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import jax
import numpy as np

Answer = tuple[np.ndarray, np.ndarray | None]  # estimates and their standard errors, or None

ESTIMATE_TOLERANCE = 0.05  # in standard errors; peers run at their default tolerances
SE_TOLERANCE = 0.01  # relative
SLOW = 8.0  # seconds; such a peer runs once


@dataclass(frozen=True)
class Race:
    ours: Callable[[], Answer]
    peers: dict[str, Callable[[], Answer]]
    target: float  # the ratio to the fastest peer
    scale: float = 1.0  # the peer does only one part in so many of the work
    tolerance: float = ESTIMATE_TOLERANCE


def answer_of(fit) -> Answer:
    assert fit.converged, fit.status
    return np.asarray(fit.params), np.asarray(fit.se)


def timed(work: Callable[[], object]) -> tuple[float, object]:
    time.sleep(0.15)  # lets the worker threads of the last library stop spinning
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def require_agreement(
    what, estimates, errors, theirs, their_errors, tolerance=ESTIMATE_TOLERANCE
) -> None:
    """Among many fits, those that ours did not converge on are NaN, and a peer may fail on 2%."""
    close = np.abs(theirs - estimates) < tolerance * errors
    if their_errors is not None:
        close &= np.isclose(their_errors, errors, SE_TOLERANCE, 0)
    if close.ndim == 1:
        assert close.all(), f"{what} gives {theirs}, {their_errors}; not {estimates}, {errors}"
    else:
        share = close[~np.isnan(estimates).any(axis=1)].all(axis=1).mean()
        assert share > 0.98, f"{what} agrees in only {share:.1%} of the fits"


def run_race(name: str, race: Race, repeats: int) -> bool:
    if not race.peers:
        print(f"{name:34} skipped: its peer is not installed")
        return True
    jax.clear_caches()  # an earlier race may have compiled the same code
    first, (estimates, errors) = timed(race.ours)
    trial = {}
    for peer, work in race.peers.items():
        trial[peer], (theirs, their_errors) = timed(work)
        require_agreement(
            f"{name}: {peer}", estimates, errors, theirs, their_errors, race.tolerance
        )
        if len(race.peers) > 1 and trial[peer] < SLOW:
            trial[peer] = timed(work)[0]
    peer = min(trial, key=trial.get)
    # Alternating the two spreads the machine's noise over both.
    pairs = [
        (timed(race.ours)[0], trial[peer] if trial[peer] > SLOW else timed(race.peers[peer])[0])
        for _ in range(repeats)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    theirs *= race.scale
    ratio = theirs / ours
    verdict = "" if ratio >= race.target else "  BELOW TARGET"
    print(
        f"{name:34} first {first:5.2f} s  warm {ours:6.3f} s  {peer:12} {theirs:6.3f} s  "
        f"ratio {ratio:5.1f} (target {race.target}){verdict}",
        flush=True,
    )
    return not verdict


def main(races: Iterable[tuple[str, Callable[[], Race]]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", help="run only the races whose names have them all")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    met = [
        run_race(name, build(), options.repeats)
        for name, build in races
        if all(word in name for word in options.words)
    ]
    raise SystemExit(0 if all(met) else 1)
