"""The line of queued jobs. A worker takes the oldest one among the queues that it serves."""

from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import func, select

from onnxfit.store.records import Job
from onnxfit.store.store import Store


def queue_positions(store: Store, queued: Sequence[Job], served: Sequence[Collection[str]]) -> dict[str, int]:
    """Return each job's place in line by its id, from 1. `served` has the queues of each live worker.

    It is the best place with any worker that can take the job, or the place in the job's own queue if none can.
    """
    wanted = {job.position for job in queued}
    waiting = Job.status == "queued"
    before = select(Job.queue, func.count()).where(waiting, Job.position < min(wanted)).group_by(Job.queue)
    among = select(Job.position, Job.queue).where(waiting, Job.position.between(min(wanted), max(wanted)))
    with store.database.read() as session:
        ahead = Counter({row[0]: row[1] for row in session.execute(before)})
        queue_at = {row[0]: row[1] for row in session.execute(among)}
    job_at = {job.position: job for job in queued}
    places = {}
    for position in sorted(queue_at.keys() | wanted):
        if job := job_at.get(position):
            lines = [queues for queues in served if job.queue in queues] or [[job.queue]]
            places[job.id] = 1 + min(sum(ahead[queue] for queue in queues) for queues in lines)
        if position in queue_at:  # or it has started since it was read
            ahead[queue_at[position]] += 1
    return places
