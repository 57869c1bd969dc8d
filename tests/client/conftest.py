import pytest

from tests.shared_service import client, data_dir, url  # noqa: F401  (fixtures)
from tests.support import mlp, mlp_data, save


@pytest.fixture(scope="package")
def trained(client, tmp_path_factory):  # noqa: F811
    return client.wait(client.submit(**save(tmp_path_factory.mktemp("trained"), mlp(), mlp_data(40))))
