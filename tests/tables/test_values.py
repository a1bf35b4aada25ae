import numpy as np

from sketchcore.arrays import as_printed


def test_a_float32_is_read_the_same_whatever_lies_beside_it():
    values = np.float32([123456792, 9.99, -0.1, np.nan, np.inf]).astype(np.float64)
    expected = [123456792, 9.99, -0.1, np.nan, np.inf]
    np.testing.assert_array_equal(as_printed(values), expected)
    np.testing.assert_array_equal([as_printed(each)[0] for each in values[:, None]], expected)
