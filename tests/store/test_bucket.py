import math
import os

import obstore.store
import pytest

from onnxfit.store import bucket
from onnxfit.store.staging import Staged

MIB = 1 << 20


@pytest.mark.parametrize("size", [0, 80_000 * MIB, 80_000 * MIB + 1, 5 << 40])
def test_parts_are_within_the_limits_of_s3(size):
    part = bucket.part_bytes(size)
    assert 5 * MIB <= part <= 5 << 30
    assert math.ceil(size / part) <= 10_000


def test_a_file_with_too_many_blocks_goes_up_in_larger_parts(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_MOST_PARTS", 2)
    (path := tmp_path / "file").write_bytes(os.urandom(17 * MIB))
    sha256, files = Staged.of(path).sha256, bucket.Bucket(remote["files_url"])
    files.put(sha256, path)
    stored = obstore.store.S3Store.from_url(remote["files_url"], client_options={"allow_http": True}).head(sha256)
    assert stored["e_tag"].strip('"').endswith("-2")  # the number of its parts
    files.get(sha256, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == path.read_bytes()
