import pytest

from onnxfit import Client
from tests.shared_service import API_KEY, service_with_key
from tests.support import mlp, mlp_data, save


@pytest.fixture(scope="package")
def url():
    with service_with_key() as url:
        yield url


@pytest.fixture(scope="package")
def client(url):
    with Client(url, api_key=API_KEY) as client:
        yield client


@pytest.fixture(scope="package")
def trained(client, tmp_path_factory):
    return client.wait(client.submit(**save(tmp_path_factory.mktemp("trained"), mlp(), mlp_data(40))))
