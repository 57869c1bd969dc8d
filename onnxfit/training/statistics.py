"""A job's work on BatchNormalization outside its steps: restoring, folding and recalibrating."""

from dataclasses import dataclass

from onnxfit.adapters import restored_batchnorm
from onnxfit.compiler.backend import Backend
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.progress import Listener
from onnxfit.data.examples import Examples
from onnxfit.engines.state import State
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.runtime.sessions import Device
from onnxfit.training.plan import Plan
from onnxfit.training.recalibration import Recalibration

RESTORE_ROWS = 256


@dataclass(frozen=True)
class Statistics:
    plan: Plan
    device: Device
    backend: Backend
    listener: Listener

    def _recalibration(self, data: Examples) -> Recalibration:
        plan, check = self.plan, self.listener.check_cancelled
        return Recalibration(
            plan.network.inference_model, plan.forward, data, plan.config.batch_size, self.device, self.backend, check
        )

    def start_restored(self) -> Arrays:
        plan = self.plan
        if not plan.restored:
            return {}
        sample = plan.training.sample(RESTORE_ROWS, plan.config.seed)
        layers = [item.layer for item in plan.restored]
        statistics = self._recalibration(sample).measure(plan.tensors, layers, from_batch=False)
        self.listener.log(f"Restored {len(layers)} BatchNormalization layers, measured on {len(sample)} rows.")
        tensors = restored_batchnorm.start_as_identity(plan.restored, plan.tensors | statistics)
        self._confirm_equivalent(restored=tensors, folded=plan.tensors)
        return tensors

    def _confirm_equivalent(self, restored: Arrays, folded: Arrays) -> None:
        plan, forward = self.plan, self.plan.forward
        feeds = plan.training.first(forward.only_rows or forward.baked_rows or 2, forward.example)
        actual = forward.predict(plan.network.inference_model, restored, feeds)
        expected = forward.predict(plan.deployed, folded, feeds)
        if (error := max(relative_error(actual[name], expected[name]) for name in actual)) > TOLERANCE:
            detail = f"Restoring BatchNormalization changes the outputs by {error:.2g} on a probe batch."
            raise Refusal("probe_mismatch", f"{detail} Set `batchnorm.restore_folded` to false.")

    def folded(self, tensors: Arrays) -> Arrays:
        """The tensors of the deployed model, which has no restored layers."""
        folded = restored_batchnorm.fold(self.plan.restored, tensors)
        if self.plan.restored:
            self._confirm_equivalent(tensors, folded)
        return folded

    def recalibrated(self, tensors: Arrays) -> Arrays:
        plan, settings = self.plan, self.plan.config.batchnorm
        recalibration, layers = self._recalibration(plan.training), plan.updating
        count = len({layer.mean for layer in layers})
        passes = min(count, settings.recalibration_passes or recalibration.affordable_passes(tensors, layers))
        note = "" if passes == count else f" `batchnorm.recalibration_passes` of {count} would be exact, and slower."
        self.listener.log(f"Recalibrating {count} layers on {len(plan.training):,} rows in {passes} passes.{note}")
        statistics = recalibration.run(tensors, layers, passes, settings.variance == "sample")
        if not State({}, statistics).is_finite():
            raise Refusal("diverged", "The model's activations are not finite on this data. Check the inputs' scale.")
        return statistics
