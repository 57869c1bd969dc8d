import pytest

from tests.small_disk import fill, small_disk
from workers.queue import TASK, check_broker, embedded_broker_url, make_celery

pytestmark = pytest.mark.slow
QUEUE = "onnxfit.auto.auto"


def test_a_message_waits_out_a_full_disk(tmp_path):
    with small_disk(tmp_path / "disk", 1) as disk:
        celery = make_celery(embedded_broker_url(disk))
        check_broker(celery)
        celery.send_task(TASK, ["job"], queue=QUEUE)
        filler = fill(disk)
        for _ in range(20):  # more than the pool has connections
            with celery.connection_for_read() as connection:
                assert connection.default_channel.basic_get(QUEUE) is None
        filler.unlink()
        with celery.connection_for_read() as connection:
            assert connection.default_channel.basic_get(QUEUE, no_ack=True).headers["task"] == TASK
