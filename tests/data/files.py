"""Dataset files, written by other libraries than those that read them where there is one."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def encoded(image, kind="PNG", **options):
    return written(lambda buffer: image.save(buffer, kind, **options))


def png(pixels):
    return encoded(Image.fromarray(pixels))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def parquet(columns, **options):
    return written(lambda buffer: pq.write_table(pa.table(columns), buffer, **options))
