"""Rewrites a finished training's records, as another version of the service could have left them."""

from sqlalchemy import select

from onnxfit.store import records
from onnxfit.store.store import Store, StoreSettings, require

LOSS = {"name": "loss", "label": "Loss", "better": "lower", "format": "number"}
INVENTED = [
    LOSS,
    {"name": "absent", "label": "Never measured", "better": "higher", "format": "percent"},
    {"name": "wobble", "label": "Wobble rate", "better": "lower", "format": "percent"},
    {"name": "zing", "label": "ZQ score", "better": "higher", "format": "number"},
]
# Both rise, which is bad for the one and good for the other.
BEFORE = {"val_loss": 2.0, "val_wobble": 0.125, "val_zing": 0.25}
AFTER = {"val_loss": 1.0, "val_wobble": 0.375, "val_zing": 0.75}


def invent_metrics(data_dir, job_id):
    with Store(StoreSettings(data_dir)).database.write() as session:
        job = require(session, records.Job, job_id)
        job.metric_definitions = INVENTED
        job.baseline = BEFORE
        job.metrics = {"loss": 1.5} | AFTER
        job.result = job.result | {"metrics": job.metrics}
        for point in session.scalars(select(records.Point).filter_by(job_id=job_id)):
            if "val_loss" in point.figures:
                of_the_step = {key: value for key, value in point.figures.items() if not key.startswith("val_")}
                point.figures = of_the_step | AFTER
