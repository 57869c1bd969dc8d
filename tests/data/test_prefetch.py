import os
import signal
import time

import numpy as np
import psutil
import pytest

from onnxfit.data.prefetch import QUICK_SECONDS, prefetched


def make_batch(step):
    time.sleep(QUICK_SECONDS)
    return {"x": np.full(100, step), "made_by": np.array([os.getpid()])}


def test_batches_come_in_order_from_a_second_process_that_ends_with_them():
    with prefetched(make_batch, range(3, 99)) as batches:
        seen = [(set(batch["x"]), batch["made_by"][0]) for _, batch in zip(range(9), batches, strict=False)]
    assert [values for values, _ in seen] == [{step} for step in range(3, 12)]
    assert not psutil.pid_exists(int(seen[0][1]))


def test_the_job_goes_on_if_that_process_is_killed():
    with prefetched(make_batch, range(9)) as batches:
        os.kill(next(batches)["made_by"][0], signal.SIGKILL)
        assert [batch["x"][0] for batch in batches] == list(range(1, 9))


def test_its_errors_reach_the_job():
    with prefetched(lambda step: make_batch(1 // (5 - step)), range(9)) as batches, pytest.raises(ZeroDivisionError):
        list(batches)
