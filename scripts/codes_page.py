"""Writes docs/codes.md from the table of codes. A test fails while the page is out of date."""

from pathlib import Path

from onnxfit.core.codes import CODES, Kind

PAGE = Path(__file__).parent.parent / "docs" / "codes.md"

ERRORS = {
    Kind.REQUEST: ("The request", "A 4xx."),
    Kind.MODEL: ("The model", "A 422. A model's report may have these as warnings, to say what a job would be told."),
    Kind.DATASET: ("The dataset", "A 422, or a 413 beyond a [limit](datasets.md#limits)."),
    Kind.SETTINGS: ("The settings", "A 422."),
    Kind.SERVICE: ("The service", "A 5xx, or a 422 where a check passes its [limits](deployment.md#settings)."),
    Kind.JOB: ("A failed job", "In the job's `error`."),
    Kind.CLIENT: ("The client and the command line", "These arise on your machine."),
    Kind.START: ("Starting the service", "`serve`, `api` and `worker` print the message, and end."),
}
WARNINGS = {
    Kind.MODEL_WARNING: ("About the model", "In a model's report, or in a job."),
    Kind.DATASET_WARNING: ("About the dataset", "Each says how the data was read, or what looks wrong in it."),
    Kind.JOB_WARNING: ("About the job", "What was chosen for it, and what it cannot do."),
    Kind.RESULT_WARNING: ("About the result", "Read these before you deploy. See [Judging a result](results.md)."),
}


def _sections(kinds: dict[Kind, tuple[str, str]]) -> str:
    sections = []
    for kind, (title, introduction) in kinds.items():
        rows = "".join(f"| `{code}` | {meaning} |\n" for code, meaning in sorted(CODES[kind].items()))
        sections.append(f"### {title}\n\n{introduction}\n\n| Code | Means |\n|---|---|\n{rows}")
    return "\n".join(sections)


def render() -> str:
    return f"""# Codes

Every [error](api.md#errors) and warning has a `code`, which stays the same from release to release. Its `detail` names
the cause and the cure, and may be reworded. `make docs` writes this page from `onnxfit/core/codes.py`.

## Errors

{_sections(ERRORS)}
## Warnings

{_sections(WARNINGS)}"""


if __name__ == "__main__":
    PAGE.write_text(render())
