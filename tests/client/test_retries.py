import re

import pytest

from onnxfit import Client, ClientError
from tests.processes import free_port
from tests.shared_service import API_KEY, lose, proxy_to

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\nConnection: close\r\n\r\n<html>"


@pytest.fixture
def proxy(url):
    with proxy_to(url) as proxy:
        yield proxy


@pytest.fixture
def distant(proxy):
    with Client(proxy.url, api_key=API_KEY) as client:
        yield client


def test_a_submission_whose_answer_is_lost_makes_one_job(client, distant, proxy, files):
    proxy.faults = [(b"POST /v1/train", lose)]
    job = distant.submit(**files, name="once")
    first, second = re.findall(rb"Idempotency-Key: (\S+)", proxy.sent)
    assert first == second
    assert [other.id for other in client.jobs() if other.name == "once"] == [job.id]


def test_waiting_survives_an_outage_and_warns_once(distant, proxy, trained, caplog):
    proxy.faults = [(b"GET", lose), (b"GET", lambda _: BAD_GATEWAY), (b"GET", lose)]
    assert distant.wait(trained.id) == trained
    assert (proxy.faults, len(caplog.records)) == ([], 1)


def test_what_may_have_had_an_effect_is_not_sent_again(distant, proxy):
    proxy.faults = [(b"POST", lose)]
    with pytest.raises(ClientError, match="unreachable"):
        distant.resume("job_none")
    assert proxy.sent.count(b"POST") == 1


def test_a_broken_download_goes_on_where_it_stopped(distant, proxy, trained, tmp_path):
    proxy.faults = [(b"/model.onnx", lambda response: response[:-100])]
    size = distant.download(trained, tmp_path, names=["model.onnx"])["model.onnx"].stat().st_size
    assert f"Range: bytes={size - 100}-".encode() in proxy.sent


def test_a_damaged_download_leaves_the_old_file(distant, proxy, trained, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    proxy.faults = [(b"/model.onnx", lambda response: response[:-4] + b"oops")]
    with pytest.raises(ClientError, match="checksum_mismatch"):
        distant.download(trained, tmp_path, names=["model.onnx"], overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_artifact_that_was_replaced_since_it_was_listed_is_fetched_again(distant, proxy, trained, tmp_path):
    sha256 = distant.artifacts(trained)[0].sha256.encode()
    proxy.faults = [(b"/artifacts", lambda response: response.replace(sha256, sha256[::-1]))]
    assert len(distant.download(trained, tmp_path)) == 4


def test_an_artifacts_name_cannot_leave_the_folder(distant, proxy, trained, tmp_path):
    proxy.faults = [(b"/artifacts", lambda response: response.replace(b'"checkpoint"', b'"../escaped"'))]
    with pytest.raises(ClientError, match="unexpected_response"):
        distant.download(trained, tmp_path / "inside")
    assert not any(tmp_path.iterdir())


def test_a_wrong_address_is_named_without_its_password():
    port = free_port()
    with Client(f"http://me:secret@127.0.0.1:{port}") as client, pytest.raises(ClientError) as caught:
        client.job("job_1")
    assert (caught.value.code, caught.value.status) == ("unreachable", None)
    assert f"http://127.0.0.1:{port}:" in caught.value.detail


@pytest.mark.parametrize("url", ["ftp://host", "http://", "http://host:port", "http://host:99999", "http://a..b"])
def test_what_is_no_address_is_refused(url):
    with pytest.raises(ClientError, match="invalid_url"):
        Client(url)


def test_an_older_service_offers_no_remedies(distant, proxy):
    body = b'{"code": "job_not_found", "detail": "None."}'
    proxy.faults = [(b"GET", lambda _: b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n" + body)]
    with pytest.raises(ClientError, match="None") as caught:
        distant.job("job_1")
    assert (caught.value.remedies, caught.value.setting, caught.value.upload) == ([], None, None)
