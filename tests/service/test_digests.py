import numpy as np

from sketchcore.tables import Block, Labels
from sketchcore_service.digests import row_hashes, windows


def test_a_row_is_hashed_by_its_values_and_not_by_how_they_are_stored():
    numbers = np.array([[1.5, 0.0], [np.nan, 2.0]])
    first = Block(numbers, {"g": Labels(np.array([0, 1]), ("p", "q"))})
    otherwise = np.asfortranarray([[1.5, -0.0], [-np.nan, 2.0]], np.float32)
    second = Block(otherwise, {"g": Labels(np.array([2, 0]), ("q", "unused", "p"))})
    assert row_hashes(first).tolist() == row_hashes(second).tolist()


def test_rows_of_small_whole_numbers_and_their_runs_all_differ():
    grid = np.stack(np.meshgrid(*[np.arange(-15.0, 15)] * 3), -1).reshape(-1, 3)
    hashes = row_hashes(Block(grid))
    assert len(set(hashes.tolist())) == len(grid)
    assert len({*windows(hashes).tolist(), *windows(hashes[::-1]).tolist()}) == 2 * (len(grid) - 7)
