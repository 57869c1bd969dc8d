"""What a job asks of its objective, and the steps of deciding that all objectives share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnxfit.adapters.adapter import Adapted
from onnxfit.compiler.independence import RowCheck, rounding_of
from onnxfit.config.loss import terms_of
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.dataset import Needs
from onnxfit.data.examples import Examples
from onnxfit.data.survey import Survey
from onnxfit.model.classes import are_positions, class_table, model_class_names
from onnxfit.model.detector.head import DetectionHead
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.flow import inputs_needed_for
from onnxfit.model.intake import with_intakes
from onnxfit.model.ml.estimator import regressor_outputs
from onnxfit.model.network import Network
from onnxfit.model.reference import confirm_repairs
from onnxfit.model.states import returned_states
from onnxfit.objectives.detection.job import detector_of
from onnxfit.objectives.feeding.feeding import Feeding
from onnxfit.objectives.lookups import check_lookups
from onnxfit.objectives.probing import OutputForm, Probe, Prober, probe_compiled, unprovable
from onnxfit.objectives.text.job import TextJob


@dataclass(frozen=True)
class Request:
    spec: JobSpec
    adapted: Adapted
    """The model, with any adapter that the job itself needs."""
    prober: Prober = probe_compiled
    trains: bool = False
    """The job holds rows out for validation, and augments the others."""
    needs_labels: bool = True
    as_deployed: bool = False
    """The job runs the model as it is, and changes nothing."""
    every_row: bool = False
    """The job wants all rows of the file, whatever split they belong to, and no labels."""
    inner_values: Sequence[str] = ()
    """The values that the job reads from the model, beside the objective's own outputs."""

    @property
    def network(self) -> Network:
        return self.adapted.network

    @cached_property
    def text(self) -> TextJob | None:
        """None unless the dataset is plain text for a model that reads tokens. `feeding` and `needs` are for others."""
        return TextJob.of(self.spec, self.network)

    @cached_property
    def detector(self) -> DetectionHead | None:
        """None unless the dataset is images for a model that finds boxes."""
        return detector_of(self.spec, self.network, self.needs_labels)

    @cached_property
    def feeding(self) -> Feeding:
        spec = self.spec
        model = self.network.inference_model
        files = [spec.dataset, spec.validation] if spec.validation else [spec.dataset]
        targets = [*map(name_of, model.graph.outputs), *self._targets()]
        return Feeding.decide(model, Survey(files, spec.config.data, targets))

    @cached_property
    def needs(self) -> Needs:
        """What a dataset's reader is told."""
        config = self.spec.config
        model = self.network.inference_model
        return Needs(
            inputs=with_intakes(model, self.feeding.inputs),
            outputs=[self.feeding.output(Port.of(value)) for value in model.graph.outputs],
            config=config.data,
            targets=[] if self.every_row else self._targets(),
            labelled=self.needs_labels and any(loss.name != "output" for loss in terms_of(config.loss)),
            class_names=self._class_names(),
            every_row=self.every_row,
            as_deployed=self.as_deployed,
            spent_arrays=self.feeding.spent_arrays,
            returned_states=returned_states(model.graph),
            losses=terms_of(config.loss),
            new_head=config.replace_head,
        )

    def outputs_with(self, own: Sequence[str]) -> list[str]:
        """Return the values to compute: the objective's own and the job's, or else all of the model's outputs."""
        return list(dict.fromkeys([*own, *self.inner_values])) or [port.name for port in self.needs.outputs]

    def inputs_for(self, outputs: Sequence[str]) -> list[InputSpec]:
        model = self.network.inference_model
        values = values_by_name(model)
        needed = {value.name for value in inputs_needed_for(model.graph, [values[name] for name in outputs])}
        inputs = [spec for spec in self.needs.inputs if spec.port.name in needed]
        if not inputs:
            raise Refusal("unsupported_input", f"The outputs {listing(outputs)} depend on no input.", upload="model")
        return inputs

    def probe(self, network: Network, outputs: Sequence[str], inputs: Examples) -> Probe:
        check_lookups(network.inference_model, inputs)
        rows = min(self.spec.config.rows_a_pass, len(inputs))
        probe = self.prober(network, outputs, inputs, rows, self._row_check(network, outputs, inputs))
        forms = {name: self._as_meant(name, form) for name, form in probe.forms.items()}
        return replace(probe, forms=forms, notices=[*self.feeding.notices(), *probe.notices])

    def confirm_repairs(self, inputs: Examples, probe: Probe) -> list[Notice]:
        """Check the repaired model against the upload, on the user's own rows."""
        batching = probe.batching
        return confirm_repairs(self.network, batching.layout.feeds(inputs.first(batching.own_rows or 1)))

    def _as_meant(self, output: str, form: OutputForm) -> OutputForm:
        """A regressor gives amounts, whichever operators compute them. A new head makes it a classifier."""
        is_for_classes = self.spec.config.replace_head or form.ending in ("Sigmoid", "Softmax")
        is_regressor = output in regressor_outputs(self.network.upload) and not is_for_classes
        return replace(form, ending="Regressor") if is_regressor else form

    def _row_check(self, network: Network, outputs: Sequence[str], inputs: Examples) -> RowCheck:
        loss = self.spec.config.loss
        named = loss if isinstance(loss, dict) else outputs
        losses = [name for name in named if terms_of(loss, name)[0].name == "output"]
        return RowCheck(
            layout=self.feeding.layout({name: column.row_shape for name, column in inputs.columns.items()}),
            batch_axes={name: axis for name, axis in self.spec.config.data.batch_axes.items() if name in outputs},
            by_design={*losses, *unprovable(network, outputs)},
            losses=losses,
            rounding=rounding_of(network.inference_model),
        )

    def _targets(self) -> list[str]:
        return list(dict.fromkeys(term.target for term in terms_of(self.spec.config.loss) if term.target))

    def _class_names(self) -> list[str] | None:
        config = self.spec.config
        if config.data.classes:
            return [str(name) for name in config.data.classes]
        if config.replace_head:
            return None
        table = class_table(self.network.upload) or []
        return model_class_names(self.network.model) or (None if are_positions(table) else table)
