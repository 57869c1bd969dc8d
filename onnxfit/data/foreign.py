"""Formats that people often upload and that are not read, each with what to do instead."""

from onnxfit.data.reader import Glimpse

_SPREADSHEET = "a spreadsheet. Save the sheet as CSV"
_BY_MAGIC = {
    (b"\xd0\xcf\x11\xe0",): _SPREADSHEET,
    (b"\x89HDF",): "an HDF5 file. Save its arrays with numpy.savez",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded. Use numpy.savez",
    (b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd"): "a 7z, RAR or Zstandard archive. Use zip or tar",
    (b"\x89PNG", b"\xff\xd8\xff"): "a single image. Upload a zip with a folder of images for each class",
    (b"{", b"[\n", b"[\r"): "not JSON with an object for each row. Save it as JSON Lines or CSV",
    (b"<?xml", b"<!DOCTYPE", b"<html"): "XML or HTML. Save the table as CSV",
}
_BY_MEMBER = {
    "[Content_Types].xml": _SPREADSHEET,
    "content.xml": _SPREADSHEET,
    "data.pkl": "a PyTorch pickle, which is never loaded. Use numpy.savez or safetensors",
}


def foreign_format(glimpse: Glimpse) -> str | None:
    """Return the end of the sentence "The file is ...", if the file is in one of these formats."""
    if glimpse.archive:
        filenames = (name.rpartition("/")[2] for name in glimpse.members)
        return next((_BY_MEMBER[name] for name in filenames if name in _BY_MEMBER), None)
    return next((what for magics, what in _BY_MAGIC.items() if glimpse.head.startswith(magics)), None)
