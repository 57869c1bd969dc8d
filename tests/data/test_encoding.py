import tracemalloc

import pytest

from onnxfit.data.archive import Archive
from onnxfit.data.tables.encoding import detect_encoding, is_text
from tests.data.files import zipped
from tests.support import dataset_file

NAMES = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
# A detector that is tuned for prose misreads each of these in some encoding.
SHORT = [
    "-2.31\t5.04\t€5\n",
    "°C|£3|label\n-8.39|-4.51|±",
    "1\té\n1\té\n1\té\n",
    "0,ÉTÉ\n1,ÀÇ\n1,ÉTÉ\n",
    "0\t0\tÖ\n0\t1\tÄ\n",
]


def detected(folder, data):
    assert is_text(data[:4096])
    return detect_encoding(dataset_file(folder, data).path)


@pytest.mark.parametrize("encoding", NAMES)
def test_short_tables(encoding, tmp_path):
    assert [detected(tmp_path, text.encode(encoding)) for text in SHORT] == [encoding] * len(SHORT)


def test_plain_ascii_is_utf8(tmp_path):
    assert detected(tmp_path, b"1,2\n") == "utf-8"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_large_file_decides_in_little_memory(encoding, tmp_path):
    file = dataset_file(tmp_path, b"1.5,2.5,tea\n" * 3_000_000 + "1,2,café\n".encode(encoding))
    tracemalloc.start()
    try:
        assert detect_encoding(file.path) == encoding
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_a_character_that_the_end_of_the_sample_cuts(tmp_path):
    assert detected(tmp_path, ("1" * 2047 + "😀\n").encode("utf-16-le")) == "utf-16-le"


def test_a_mark_outweighs_a_stray_byte(tmp_path):
    assert detected(tmp_path, "1,é\n".encode("utf-8-sig") + b"2,\xe9\n") == "utf-8-sig"


def test_other_code_pages_are_taken_for_windows_1252(tmp_path):
    assert detected(tmp_path, "1,grün\n2,weiß\n".encode("cp850")) == "cp1252"


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_say_how_its_names_are_encoded(encoding, tmp_path):
    raw = "grün/é.txt".encode(encoding)
    placeholder = "x" * len(raw)
    archive = Archive(dataset_file(tmp_path, zipped({placeholder: b"tea"}).replace(placeholder.encode(), raw)), "zip")
    assert {member.name: archive.read(member) for member in archive.members()} == {"grün/é.txt": b"tea"}
