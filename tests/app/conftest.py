import pytest

from tests.processes import client_of, running


@pytest.fixture(scope="package")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("service") / "data?dir %20"


@pytest.fixture(scope="package")
def client(data_dir):
    limits = {"max_upload_gib": 0.01, "max_unpacked_gib": 0.02, "max_members": 100, "max_megapixels": 1}
    with (
        running("serve", "--port", 0, "--data-dir", data_dir, **limits) as process,
        client_of(process) as api,
    ):
        yield api


def problem(response, status, code):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["code"] == code
    return response.json()["detail"]


def files_under(data_dir):
    return {
        path for folder in ("files", "scratch", "cache") for path in (data_dir / folder).rglob("*") if path.is_file()
    }
