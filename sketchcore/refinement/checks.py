"""Whether a model, a sketch and an update belong together, and whether rows could give it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from sketchcore.errors import SpecMismatchError, TaskError
from sketchcore.evaluation import sketched_columns
from sketchcore.questions import exact_moments
from sketchcore.refinement.holdout import Splitter, pass_request
from sketchcore.refinement.method import Method, at_most
from sketchcore.refinement.registry import method_for
from sketchcore.refinement.updates import COUNTS, Update, read_update
from sketchcore.sketching import Sketch, require_sketch
from sketchcore.tables import Block
from sketchcore.tasks import Model
from sketchcore.threads import stopping_point

# The most by which a column's mean may differ from the sketch's, in deviations. An update rounds
# it by up to 1/128 of one.
MEAN_TOLERANCE = 0.02
# The most by which a noisy figure may differ from the true one, in deviations of its noise.
NOISE_TOLERANCE = 6
# No row adds more to a sum, in a model's units: it would lie 10¹⁰ of them from the centre.
LARGEST_TERM = 1e20


def add_files(model: Model, files: Iterable[tuple[str, bytes]]) -> Update:
    """Add named update files one at a time, inflating none that is not of this model."""
    method, total = method_for(model), None
    check = partial(_require_layout, method, blank_update(method))
    for name, content in files:
        stopping_point()
        update = read_update(content, name, check)
        require_possible(method, update, name)
        total = update if total is None else total + update
    assert total is not None
    return total


def blank_update(method: Method[Any]) -> Update:
    """Return the update of no rows, which has the form of every other."""
    model = method.model
    nothing = Block.empty(model.scoring_request)
    sums = method.narrowed(method.shown(method.sum_block(nothing).sums))
    step = model.refinement.passes if model.refinement else 0
    held = Splitter(model).split(Block.empty(request := pass_request(model)), request)[1]
    return Update(model.task, step, model.score_block(nothing), sums, (), method.run, {}, held)


def require_update_of(method: Method[Any], update: Update) -> None:
    """Raise unless the update was made from rows for this model, as it now stands."""
    _require_layout(method, blank_update(method), update)
    require_possible(method, update, "The update")


def _require_layout(method: Method[Any], blank: Update, update: Update) -> None:
    state = method.model.refinement
    if update.step != blank.step and state and update.model == state.risk.model:
        raise TaskError(
            "This update has already been used: the model came from it. Make new updates with "
            "the refined model."
        )
    if (update.model, update.step) != (blank.model, blank.step):
        raise TaskError(
            f"The update is of the {update.task} model {update.model} at step {update.step}, and "
            f"this is the {blank.task} model {blank.model} at step {blank.step}. Make the update "
            "again, with this model."
        )
    if update.form != blank.form:
        raise TaskError(
            "The update does not hold the sums that this model needs. Make it again, with the same "
            "release of sketchcore."
        )


def require_possible(method: Method[Any], update: Update, name: str) -> None:
    """Raise if no rows could have given the update's sums."""
    risk, model, rows = update.risk, method.model, update.count
    counts = update.sums.get(COUNTS, np.zeros(1))
    classified = [count for row in (risk.confusion or {}).values() for count in row.values()]
    largest = max(float(np.abs(values).max()) for values in update.sums.values())
    unit = max(1.0, float(model.unit.max()))
    if risk.estimate < (-np.inf if model.loss_traits.signed else -1e-9 * unit):
        cause = "its loss is negative"
    elif not max(largest / rows, abs(risk.estimate) / unit / unit) <= LARGEST_TERM:
        cause = "they are far too large for the model's units"
    elif counts.min() < 0 or not at_most(counts, rows):
        cause = "its counts are not those of its rows"
    elif risk.confusion is not None and (min(classified, default=0) < 0 or sum(classified) != rows):
        cause = "its classes do not add up to its rows"
    elif (held := update.held_out) and min(held.risk.count, *held.shorter, 0) < 0:
        cause = "its held-out rows or losses are negative"
    elif not method.is_possible(update):
        cause = "they contradict each other"
    else:
        return
    raise TaskError(
        f"{name} has sums that no rows could give: {cause}. Check the rows' units, and that the "
        "sums were made by sketchcore and not altered."
    )


def require_sketch_of(model: Model, sketch: Sketch) -> None:
    require_sketch(sketch)
    method_for(model)
    spec, request = sketch.spec, model.scoring_request
    advice = "Give the sketch that the model was decoded from."
    if model.refinement and not model.refinement.spec.startswith((spec.mark, *spec.lineage)):
        raise SpecMismatchError(f"The model was refined with a sketch of another spec. {advice}")
    names = [name for name in (*request.numbers, *request.labels) if name != spec.by]
    encodings = {column.name: column for column in model.encodings}
    for column in sketched_columns(spec, names):
        ours = encodings.get(column.name)
        is_alike = (column.levels is None) == (column.name in request.numbers)
        if ours and model.risk and not model.refinement:  # A dump has levels of its own.
            is_alike = ours.scale == column.scale and ours.levels == (
                column.levels and column.levels[: len(ours.levels or ())]
            )
        if not is_alike:
            raise SpecMismatchError(
                f"The sketch's spec and the model's differ in \"{column.name}\". {advice}"
            )


def mismatch(sketch: Sketch, update: Update) -> str | None:
    """Return a sentence if the update's rows are not the sketch's."""
    if bool(sketch.spec.holdout) != bool(update.held_out):
        return "Only one of the sketch and the model holds rows out. Decode the model from it."
    read, sketched = update.count + update.risk.skipped, sketch.count + sketch.skipped
    noise = NOISE_TOLERANCE * math.sqrt(sketch.pooled.noise.count)
    most = sketched + noise
    if sketch.privacy and (sketch.spec.by or sketch.spec.missing == "skip"):
        # Each release hides a few skipped rows, or a few of a group that was not expected.
        most += 4 * noise * math.sqrt(sketch.privacy.releases)
    # A sketch of some groups still counts the rows that all of them skipped.
    if not sketch.count - sketch.pooled.noise.padding - noise <= read <= most:
        about = "about " if noise else ""
        return f"The update has {read:,} rows, and the sketch {about}{sketched:,}."
    for name, (count, mean, deviation) in exact_moments(sketch, update.means).items():
        values, found = update.means[name]
        # Leaving out a share of the values moves their mean by at most about its root.
        reach = (MEAN_TOLERANCE + 2 * math.sqrt(abs(values - count) / count)) * deviation
        if abs(found - mean) > reach + 1e-6 * abs(mean):
            return (
                f'The rows are not those of the sketch: the mean of "{name}" is about {found:.6g} '
                f"in the update, and {mean:.6g} in the sketch."
            )
    return None
