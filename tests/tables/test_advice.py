"""The law of advice: each option that a refusal names reads the file rightly, or it names none."""

import gzip
import io
import zipfile

import numpy as np
import pytest

from sketchcore import DataError
from sketchcore.errors import ReadOption
from tests.tables.reading import read, read_labels, read_times

NAN = np.nan


def cities(content, **options):
    return read_labels(content, "city", **options)


def times(content, **options):
    return read_times(content, "t", **options)


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", "a\n1\n")
    return content.getvalue()


# What is refused, how it is read, and what each advised option then gives, in order.
ADVISED = [
    ("2019,2020\n1.5,2.5\n", read, [[1.5, 2.5]], [[2019, 2020], [1.5, 2.5]]),
    ("0,1,2\n3,4,5\n", read, [[3, 4, 5]], [[0, 1, 2], [3, 4, 5]]),
    ("1.5,oops\n2.5,3\n", read, [[2.5, 3]], [[1.5, NAN], [2.5, 3]]),
    ("a;b\n1.234;2\n", read, [[1.234, 2]], [[1234, 2]]),
    ('a,b\n"1,234",2\n', read, [[1234, 2]], [[1.234, 2]]),
    ("a\n1,5\n2,25\n", read, [[1.5], [2.25]], [[1, 5], [2, 25]]),
    ('{"a": "1,5"}\n{"a": "2,25"}\n', read, [[1.5], [2.25]]),
    ("a,b\n1,2\n3,?\n", read, [[1, 2], [3, NAN]]),
    ("a,b,c\n1,2,3\n4\n5,6,7\n", read, [[1, 2, 3], [4, NAN, NAN], [5, 6, 7]]),
    ("a,b\n1,2\n3,4,5\n6,7\n", read, [[1, 2], [NAN, NAN], [6, 7]]),
    ("n,a\nTotals Inc,55\ny,72\nTotal,127\n", read, [[55], [72]], [[55], [72], [127]]),
    (
        "year,a\n2023,1\n2024,4\nTotal,5\n",
        read,
        [[2023, 1], [2024, 4]],
        [[2023, 1], [2024, 4], [NAN, 5]],
    ),
    ('n,a\nx,1\n"y,2\nz,3\n', read, [[1], [2], [3]]),
    ('{"a": 1}\n{oops\n', read, [[1], [NAN]]),
    *(
        ("city,a\nSão Paulo,1\n".encode(encoding), cities, ["São Paulo"])
        for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    ),
    ('[{"city": "São Paulo"}]'.encode("utf-16"), cities, ["São Paulo"]),
    (gzip.compress("city\nOslo\n".encode("utf-16"), mtime=0), cities, ["Oslo"]),
    ("t\n01/02/2024\n", times, ["2024-02-01 00:00:00"], ["2024-01-02 00:00:00"]),
    ("t\n45292.5\n", times, ["2024-01-01 12:00:00"]),
    (
        "t\n2024-01-01\n2024-01-02\nsoon\n",
        times,
        ["2024-01-01 00:00:00", "2024-01-02 00:00:00", None],
    ),
]
NOISE = np.random.default_rng(0).bytes(3000)
# What no option would put right, and the cause that the message gives.
HOPELESS = [
    (b"\x89PNG\r\n\x1a\n" + NOISE, "an image"),
    (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj\n", "a PDF document"),
    (NOISE[:8] + b"DUCK@" + bytes(3000), "a database"),
    (NOISE, "binary data"),
    (bytes(3000), "binary data"),
    (zipped(), "a zip archive"),
    (b"a,b\n1,2,3\n4,5,6\n", "line 2 has 3 field"),
    (b"a,b\n1,5%\n2,7%\n", "Write the number alone"),
    (b"a,b\n1,5\n2,6\n3,7 kg\n", "Write the number alone"),
    (b"a,b\n1,5\n2,6\n3,about 7\n", "Write the number alone"),
    (b"a;b\n1,5;2,5\n3,5;4.25\n", 'Use "," throughout'),
    (b"a,b\n1,2\n\nBy year\nc,d\n3,4\n", "second table"),
    (b'[{"a": 1}] [{"a": 2}]', "more after the array's end"),
    (b'{"data": [{"a": 1}], "rows": [{"a": 2}]}', "more rows after it"),
    (b'{"data": [{"a": 1}]', "does not end"),
]


def advised(error):
    return [o for o in error.advice if isinstance(o, ReadOption) and o.value is not None]


def following(option, content, reader, **options):
    """Apply an option and then, if a second fault shows, the one option that it advises."""
    options[option.name] = option.value
    try:
        return reader(content, **options)
    except DataError as error:
        (further,) = advised(error)
        assert further.name not in options, "The advice goes round in a loop."
        return following(further, content, reader, **options)


@pytest.mark.parametrize("case", ADVISED, ids=lambda case: ascii(case[0][:24]))
def test_each_advised_option_reads_the_file_rightly(case):
    content, reader, *readings = case
    content = content.encode() if isinstance(content, str) else content
    with pytest.raises(DataError) as caught:
        reader(content)
    for option, expected in zip(advised(caught.value), readings, strict=True):
        np.testing.assert_array_equal(following(option, content, reader), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("content", "cause"), HOPELESS, ids=[cause for _, cause in HOPELESS])
def test_what_no_option_would_put_right_is_given_none(content, cause, encoding):
    with pytest.raises(DataError, match=cause) as caught:
        read(content, encoding=encoding)
    assert not caught.value.advice


def test_encoding_that_has_failed_is_not_advised_again():
    with pytest.raises(DataError) as caught:
        cities("city\nあ、\n".encode("shift-jis"), encoding="cp1252")
    assert caught.value.advice == [ReadOption("encoding")]
