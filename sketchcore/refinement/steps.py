"""`refine`: judge a model's last step by its exact loss, and take the next."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from sketchcore import tables
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, SketchWarning, TaskError
from sketchcore.evaluation import Risk
from sketchcore.refinement.checks import mismatch, require_sketch_of, require_update_of
from sketchcore.refinement.holdout import LEAST_GAIN, HeldOut, best_shorter, without_idle_trees
from sketchcore.refinement.method import Method, Step, Withheld
from sketchcore.refinement.passes import update as update_of
from sketchcore.refinement.registry import method_for, stops_early, usual_passes
from sketchcore.refinement.updates import Update
from sketchcore.sketching import Sketch
from sketchcore.tables import ReadOptions
from sketchcore.tasks import Model, PendingStep, Refinement
from sketchcore.threads import single_threaded_blas

M = TypeVar("M", bound=Model)

MAX_PASSES = 100
NOT_PRIVATE = (
    "An update carries no noise, so the refined model lacks the sketch's privacy. Share it only "
    "as you would a model that was fitted on the rows."
)
UNCHECKED = (
    "The last step has not been checked, and may have raised the loss far beyond its interval. "
    "Make one more update, and refine with it as the final one."
)
# Losses that differ by less than this share differ only by rounding.
ROUNDING = 1e-12
# A step's true gain is estimated to lie between none and this many times the expected one.
GAIN_SPREAD = 3.0


def refine(
    sketch: Sketch,
    model: M,
    data: object,
    *,
    passes: int | None = None,
    check: bool = True,
    final: bool = False,
    any_count: bool = False,
    read: ReadOptions | None = None,
) -> M:
    """Improve a model with the exact sums of further passes over the sketched rows.

    Each pass also gives the exact loss of the step before it. A step that raised it is shortened.
    Under a spec with a `holdout`, trees and networks are judged by their loss on the held-out rows
    instead. They stop when it no longer falls, and trees are cut to the number that does best.

    Parameters
    ----------
    sketch : Sketch
        The one that the model was decoded from.
    model : Model
        A kmeans, gmm, linear, classifier, glm, mlp or boosted model, refined before or not.
    data : Update, list of Update, or table
        The sum of the sites' updates for this model, which gives one step; or the rows themselves.
    passes : int, optional
        With rows, the most passes that each lead to a step. By default 3, and a linear, classifier
        or glm model goes on until it converges. With a holdout, trees and networks get up to 10.
    check : bool, default True
        With rows, check the last step with one more pass, unless it provably lowers the loss.
    final : bool, default False
        With an update, take no further step: return the best model whose exact loss is known.
    any_count : bool, default False
        Accept other rows than the sketch's: more or fewer, or with other means.
    read : ReadOptions, optional
        How to read a file.

    Returns
    -------
    Model
        Its `refinement` says whether it has converged, and holds the last exact risk.

    Examples
    --------
    >>> model = sc.decode(sketch, "kmeans", k=3)
    >>> north, south = (sc.update(part, model) for _, part in rows.groupby("site"))
    >>> sc.refine(sketch, model, north + south).refinement.passes
    1
    >>> refined = sc.refine(sketch, model, rows, passes=3)
    >>> refined.refinement.converged, refined.risk.kind
    (True, 'exact')
    """
    if isinstance(data, list | tuple) and data and all(isinstance(one, Update) for one in data):
        data = sum(data)
    if isinstance(data, Update):
        if passes not in (None, 1):
            raise TaskError(
                "An update is one pass, and gives one step. Leave out ", Option("passes"), "."
            )
        refined = _step_on_rows(sketch, model, data, final, any_count)
        _warn(refined)
        return refined
    if isinstance(data, Model | Sketch) or final:
        raise TaskError("Give the sketch, the model and then an update. Rows do too, unless final.")
    require_sketch_of(model, sketch)
    table = tables.open_table(data, sketch.spec.reading(read))
    return run_passes(sketch, model, lambda each: update_of(table, each), passes, check, any_count)


def run_passes(
    sketch: Sketch,
    model: M,
    make_update: Callable[[Model], Update],
    passes: int | None,
    check: bool,
    any_count: bool,
) -> M:
    """Alternate passes and steps."""
    require_sketch_of(model, sketch)
    model = model.copy_with(holdout=sketch.spec.held_out)
    passes = usual_passes(model) if passes is None else passes
    if not isinstance(passes, int | np.integer) or not 1 <= passes <= MAX_PASSES:
        raise TaskError(f"Give a whole number from 1 to {MAX_PASSES} as ", Option("passes"), ".")
    done = 0
    while not _is_finished(model, done, passes, check):
        final = done == passes
        model = _step_on_rows(sketch, model, make_update(model), final, any_count)
        done += 1
    _warn(model)
    return model


def _is_finished(model: Model, done: int, passes: int, check: bool) -> bool:
    """Say whether to stop, now that `done` passes have led to this model."""
    state = model.refinement
    if not done or state is None:
        return False
    if state.pending is None:
        return True
    return done >= passes and (state.pending.safe or not check)


def _step_on_rows(sketch: Sketch, model: M, update: Update, final: bool, any_count: bool) -> M:
    """Take a step, unless the update is of other rows than the sketch's."""
    require_sketch_of(model, sketch)
    require_update_of(method_for(model), update)
    if not any_count and (fault := mismatch(sketch, update)):
        raise TaskError(
            f"{fault} Add every site's update once, or use the sketch of just these rows. To go "
            "on with the rows as they are, pass ",
            Option("any_count", True),
            ".",
        )
    model = take_step(sketch, model, update, final=final)
    return model.copy_with(verdict=model.verdict.warning(NOT_PRIVATE)) if sketch.privacy else model


def take_step(
    sketch: Sketch, model: M, update: Update, *, final: bool, withheld: Withheld | None = None
) -> M:
    """Return the model that follows from an update that is known to be its own."""
    method, before = method_for(model, withheld), model.refinement
    notes: list[str] = []
    pending = before.pending if before else None
    held = update.held_out if update.held_out and update.held_out.risk.count else None
    history: dict[str, Any] = {
        "passes": update.step + 1,
        "spec": sketch.spec.fingerprint,
        "losses": [*(before.losses if before else ()), update.risk.estimate],
        "held_out": held and held.risk.without_tally(),
        "held_out_losses": [*(before.held_out_losses if before else ())],
        "rejected": before.rejected if before else 0,
        "damping": before.damping if before else 1.0,
    }
    history["held_out_losses"] += [held.risk.estimate] if held else []
    is_done = False
    with single_threaded_blas():
        if before and pending and before.risk.count != update.count:
            notes.append(
                f"The last pass scored {before.risk.count:,} rows and this one {update.count:,}, "
                "so the last step could not be checked. Give every pass the same rows."
            )
        elif before and pending:
            fall, gain = _fall(method, before.risk, pending, update), _held_out_gain(model, held)
            if fall < -ROUNDING * abs(before.risk.estimate) if gain is None else gain <= 0:
                # Two steps in a row that help only the fitted rows show that none will do more.
                is_done = gain is not None and fall > 0 and _was_rejected(before)
                history |= {
                    "rejected": before.rejected + 1,
                    "damping": min(4 * max(1, before.damping), 1e6),
                    "held_out": before.held_out,
                    "converged": is_done,
                }
                notes = [*notes, *(each for each in model.warnings if each != UNCHECKED)]
                if final or is_done:
                    undone = without_idle_trees(method.at(pending.start))
                    return cast(M, _checked(undone, before.risk, history, notes))
                return cast(M, _shortened(method, before.risk, pending, fall, history, notes))
            is_done = gain is not None and gain < LEAST_GAIN
            # Were the loss quadratic, this would be its curvature over the one that was assumed.
            curvature = 2 - fall / pending.gain if pending.gain else 1.0
            history["damping"] *= float(np.clip(curvature, 0.5, 2)) ** 2
            history["damping"] = float(np.clip(history["damping"], 0.01, 1e6))
        notes += method.warnings(sketch, update)
        if held and not final and (best := best_shorter(model, held, sketch)):
            return cast(M, _cut_short(*best, update.risk, history, notes))
        step = None if final or is_done else method.step(sketch, update, history["damping"])
        if step is None or step.negligible:
            history["converged"] = is_done or step is not None or method.is_stationary(update)
            return cast(M, _checked(method.settled(sketch, update), update.risk, history, notes))
        return cast(M, _stepped(step, update.risk, history, notes))


def _held_out_gain(model: Model, held: HeldOut | None) -> float | None:
    """Return the share by which the last step lowered the held-out risk, if that judges it."""
    before = model.refinement and model.refinement.held_out
    if not (stops_early(model) and held and before and before.count == held.risk.count):
        return None
    return 1 - held.risk.estimate / before.estimate if before.estimate else 0.0


def _was_rejected(state: Refinement) -> bool:
    return state.losses[-1] != state.risk.estimate


def _fall(method: Method[Any], before: Risk, pending: PendingStep, update: Update) -> float:
    """Return how far the last step lowered the mean loss, with the task's penalty."""
    now = method.parameters()
    if any(
        each is not None and each.shape != now.shape for each in (pending.start, pending.fallback)
    ):
        raise TaskError(
            "The model's last step does not match its parameters. Use the unedited file."
        )
    penalties = (method.penalty(each, update.count) for each in (pending.start, now))
    return before.estimate - update.risk.estimate + next(penalties) - next(penalties)


def _shortened(
    method: Method[Any],
    risk: Risk,
    pending: PendingStep,
    fall: float,
    history: dict[str, Any],
    notes: list[str],
) -> Model:
    """Shorten a rejected step to the lowest point of a parabola, and at least by half."""
    share = float(np.clip(pending.gain / (2 * pending.gain - fall), 0.05, 0.5)) if fall < 0 else 0.5
    shorter = pending.start + share * (method.parameters() - pending.start)
    model = method.at(shorter if pending.fallback is None else pending.fallback)
    return _stepped(Step(model, pending.start, share * pending.gain), risk, history, notes)


def _cut_short(
    model: Model, held_out: float, risk: Risk, history: dict[str, Any], notes: list[str]
) -> Model:
    """Return a model's first trees. They fit the rows worse than all, and better than new rows."""
    model = _stepped(Step(model, method_for(model).parameters(), 0), risk, history, notes)
    high = max(held_out, risk.estimate)
    own = model.risk.copy_with(estimate=(risk.estimate + high) / 2, high=high)
    return model.copy_with(risk=own)


def _checked(model: Model, risk: Risk, history: dict[str, Any], notes: list[str]) -> Model:
    """Return a model that has the exact risk itself."""
    marks = {"model": model.fingerprint, "wasserstein": model.constant(), "warnings": []}
    own, held = risk.copy_with(**marks), history["held_out"]
    history = history | {"held_out": held and held.copy_with(**marks)}
    return _with(model, own, Refinement(**history, risk=own, verified=True), notes)


def _stepped(step: Step, risk: Risk, history: dict[str, Any], notes: list[str]) -> Model:
    """Return a model that is one step past the exact risk, with its own risk estimated from it."""
    model, gain = step.model, max(0.0, step.gain)
    floor = -np.inf if model.loss_traits.signed else 0.0
    estimate = Risk(
        loss=risk.loss,
        kind="estimate",
        estimate=max(floor, risk.estimate - gain),
        low=max(floor, risk.estimate - GAIN_SPREAD * gain),
        high=risk.estimate,
        count=risk.count,
        skipped=risk.skipped,
        wasserstein=model.constant(),
    )
    pending = PendingStep(start=step.start, gain=gain, safe=step.safe, fallback=step.fallback)
    state = Refinement(**history, risk=risk.copy_with(warnings=[]), pending=pending)
    return _with(model, estimate, state, [*notes, *[UNCHECKED] * method_for(model).is_erratic])


def _with(model: Model, risk: Risk, state: Refinement, notes: list[str]) -> Model:
    fields = {name: getattr(model, name) for name in type(model).model_fields}
    fields |= {"risk": risk, "refinement": state, "verdict": Verdict().warning(*notes)}
    return type(model).checked(fields, TaskError, "The update leads to no valid model")


def _warn(model: Model) -> None:
    for message in model.warnings:
        warnings.warn(message, SketchWarning, stacklevel=3)
