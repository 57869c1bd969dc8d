"""What every worker and API process does in the background, so that the service heals without any one of them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from celery import Celery

from onnxfit.core.errors import Problem
from onnxfit.store.attempts import recover_lost_jobs
from onnxfit.store.records import Job
from onnxfit.store.store import Store
from workers.queue import dispatch

logger = logging.getLogger(__name__)
TIDY_SECONDS = 10
_LAST_ROUND_SECONDS = 5


@contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Repeat the action on a thread of its own. A failure is logged once, until the action works again."""
    stopped = threading.Event()

    def repeat() -> None:
        failing = False
        while not stopped.wait(seconds):
            try:
                action()
                failing = False
            except Exception as error:  # the next round may work
                if not failing:
                    logger.warning("%s", error, exc_info=not isinstance(error, Problem))
                failing = True

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(_LAST_ROUND_SECONDS)


def requeue_lost_jobs(store: Store, celery: Celery, is_fair: Callable[[Job], bool] = lambda job: True) -> None:
    for job in recover_lost_jobs(store, is_fair):
        logger.warning("A job lost its worker, and is now %s", job.status, extra={"fields": {"job_id": job.id}})
        if job.status == "queued":
            dispatch(celery, job)
