from concurrent.futures import ThreadPoolExecutor

import pytest

from sketchcore.storage.backends import open_backend
from sketchcore.storage.errors import StoreError


def test_a_key_is_created_once(location):
    backend = open_backend(location)
    with ThreadPoolExecutor(2) as pool:
        won = list(pool.map(lambda n: backend.create("a/b", bytes([n])), range(2)))
    assert won.count(True) == 1
    assert backend.get("a/b") == bytes([won.index(True)])


def test_keys_are_listed_in_order_replaced_and_removed(location):
    backend = open_backend(location)
    for key in ("a/2", "a/1", "a/3", "ab/1"):
        backend.put(key, b"old")
    backend.put("a/1", b"new")
    assert backend.get("a/1") == b"new"
    assert backend.names("a") == ["1", "2", "3"]
    assert backend.names("a", after="1") == ["2", "3"]
    backend.delete("a/2")
    backend.delete("a/2")
    assert backend.get("a/2") is None
    backend.clear("a")
    assert backend.names("a") == []
    assert backend.names("ab") == ["1"]


def test_wrong_s3_keys_are_an_error_and_not_an_empty_store(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    with pytest.raises(StoreError, match="AWS_"):
        open_backend(s3_url).get("format")


def test_other_url_schemes_are_refused():
    with pytest.raises(StoreError, match="s3://"):
        open_backend("gs://bucket")
