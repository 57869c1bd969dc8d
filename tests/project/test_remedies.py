"""No remedy enters the source without a test that applies it."""

import ast
import re
from pathlib import Path

from tests.app.remedy_cases import BY_SOURCE

ROOT = Path(__file__).parents[2]
MAKERS = ("Remedy", "Remedy.setting", "loss_remedy", "text_loss_remedy")
SCAFFOLDS = "tests/training/test_late_remedies.py::test_a_scaffold_that_fails_its_probe_can_be_left_out"
# What only a running job offers, by file and label, with the test that applies it.
OFFERED_LATER = {
    # These judge the result.
    ("onnxfit/jobs/verdicts.py", "Recalibrate after training"): (
        "tests/jobs/test_verdicts.py::test_lagging_statistics_are_named_and_their_remedy_cures"
    ),
    ("onnxfit/jobs/verdicts.py", "Keep the best epoch"): (
        "tests/jobs/test_verdicts.py::test_the_remedy_of_a_worse_result_keeps_the_better_model"
    ),
    ("onnxfit/jobs/verdicts.py", "Train without weight decay"): (
        "tests/jobs/test_verdicts.py::test_weights_that_the_decay_holds_back_are_named_and_the_remedy_frees_them"
    ),
    ("onnxfit/training/schedule.py", "Use a learning rate of {}{}"): (
        "tests/training/test_head_rate.py::test_the_remedy_cures_a_head_that_diverged"
    ),
    # These follow the probe before the first step.
    ("onnxfit/adapters/tied_weights.py", "Freeze the transposed copies"): SCAFFOLDS,
    ("onnxfit/adapters/float_weights.py", "Freeze the quantised weights"): SCAFFOLDS,
    ("onnxfit/adapters/restored_batchnorm.py", "Set `batchnorm.restore_folded` to false"): SCAFFOLDS,
    # These follow a lack of memory.
    **dict.fromkeys(
        [("workers/worker.py", "Use batches of {}"), ("workers/worker.py", "Use passes of {} rows")],
        "tests/training/test_late_remedies.py::test_each_remedy_for_a_lack_of_memory_halves_the_pass",
    ),
    **dict.fromkeys(
        [("workers/worker.py", "Cut texts at {} tokens"), ("workers/worker.py", "Use LoRA")],
        "tests/training/test_late_remedies.py::test_each_remedy_for_a_text_job_that_lacks_memory_shrinks_it",
    ),
    # This needs gigabytes of weights, or a limit that the test lowers in its own process.
    ("onnxfit/jobs/checkpoint_size.py", "Use the portable engine"): (
        "tests/jobs/test_large.py::test_trained_weights_past_the_limit_need_the_portable_engine"
    ),
}


def labels_in_source():
    """Yield each file with each of its labels, in which `{}` stands for what is filled in."""
    for path in [*ROOT.glob("onnxfit/**/*.py"), *ROOT.glob("workers/**/*.py")]:
        text = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)) if "remedy" in text.lower() else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) in MAKERS:
                label = node.args[0]
                if isinstance(label, ast.Constant | ast.JoinedStr):  # any other passes a label on
                    parts = label.values if isinstance(label, ast.JoinedStr) else [label]
                    texts = [part.value if isinstance(part, ast.Constant) else "{}" for part in parts]
                    yield path.relative_to(ROOT).as_posix(), "".join(texts)


def has_case(file, label):
    pattern = ".*".join(map(re.escape, label.split("{}")))
    groups = [cases for source, cases in BY_SOURCE.items() if file.startswith(f"onnxfit/{source}")]
    return any(re.fullmatch(pattern, offered) for cases in groups for case in cases.values() for offered in case.labels)


def test_every_remedy_has_a_case_unless_only_a_running_job_offers_it():
    assert {found for found in labels_in_source() if not has_case(*found)} == OFFERED_LATER.keys()


def test_the_tests_of_a_running_jobs_remedies_exist():
    for file, name in {tuple(test.split("::")) for test in OFFERED_LATER.values()}:
        assert f"def {name}(" in (ROOT / file).read_text(encoding="utf-8")
