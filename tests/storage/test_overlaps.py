import pytest

from sketchcore.storage import ConflictError
from tests.storage.batches import batch, day, files, pooled


def days(*sketches, first=0):
    return {(day(n), day(n + 1)): sketch for n, sketch in enumerate(sketches, first)}


def test_a_grown_table_is_refused_until_it_replaces_its_last_period(collection, tmp_path):
    collection.add("a", days(batch(0), batch(1)))
    grown = days(batch(0), pooled([1, 2]), batch(3))
    with pytest.raises(ConflictError, match=r"2024-01-02.*grown"):
        collection.add("a", grown)
    receipt = collection.add("a", grown, replace=True)
    assert (receipt.outcome, receipt.count, receipt.new) == ("replaced", 160, 120)
    assert collection.sketch().close_to(pooled(range(4)))
    assert len(files(tmp_path, "blobs")) == 3
    with pytest.raises(ConflictError, match="retracted or replaced"):
        collection.add("a", days(batch(0), batch(1)), replace=True)


def test_a_table_with_only_new_periods_adds_those(collection):
    collection.add("a", days(batch(0)))
    receipt = collection.add("a", days(batch(0), batch(1)))
    assert (receipt.count, receipt.new, receipt.warnings) == (80, 40, ())
    assert collection.sketch().close_to(pooled([0, 1]))


def test_other_rows_for_a_period_are_added_with_a_warning(collection):
    earlier = collection.add("a", days(batch(0))).batch
    assert earlier in collection.add("a", days(batch(1))).warnings[0]
    assert not collection.add("a", days(batch(2)), id="named").warnings
    assert not collection.add("b", days(batch(3))).warnings
    assert collection.sketch().close_to(pooled(range(4)))


CUTS = {
    "whole": lambda: pooled([0, 1]),
    "by day": lambda: days(batch(0), batch(1)),
    "by month": lambda: {(day(0), day(31)): pooled([0, 1])},
}


@pytest.mark.parametrize(("first", "second"), [(a, b) for a in CUTS for b in CUTS if a != b])
def test_the_same_table_split_another_way_is_not_counted_again(collection, first, second):
    collection.add("a", CUTS[first]())
    with pytest.raises(ConflictError, match="another split"):
        collection.add("a", CUTS[second]())
    assert collection.sketch().count == 80


def test_equal_values_on_other_days_are_other_rows(collection):
    for first in (0, 2):
        assert collection.add("a", days(batch(0), batch(1), first=first)).new == 80
