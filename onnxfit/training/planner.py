"""Decides, or refuses, everything about a job that can be known before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from onnxfit.adapters import restored_batchnorm
from onnxfit.adapters.head import head_units, replace_head
from onnxfit.compiler.forward import Forward, Trace, fit_batch
from onnxfit.config.job import Config, LossConfig
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import Port
from onnxfit.data.augment import plan_augmentation
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.examples import Examples
from onnxfit.data.formats import read_dataset
from onnxfit.model.batchnorm.modes import updating_layers
from onnxfit.model.classes import CLASS_NAMES_KEY, model_class_names
from onnxfit.model.edit import name_of, nodes_of, values_by_name
from onnxfit.model.export import read_tensors
from onnxfit.model.flow import inputs_needed_for
from onnxfit.model.inputs import read_input
from onnxfit.model.network import Network
from onnxfit.model.reference import confirm_repairs
from onnxfit.model.selection import select_trained
from onnxfit.objectives.lookups import check_lookups
from onnxfit.training.logits import Ending
from onnxfit.training.objective import Objective
from onnxfit.training.pairing import pair_targets
from onnxfit.training.plan import Plan
from onnxfit.training.provenance import write_metadata
from onnxfit.training.terms import CROSS_ENTROPIES, doubts


def make_plan(spec: JobSpec) -> Plan:
    config, network = spec.config, Network.load(spec.model, spec.config.batchnorm.layers)
    if config.task == "recalibrate":
        _check_recalibration(config, network)
    needs = _needs(config, network)
    dataset = read_dataset(spec.dataset, needs)
    if config.task == "train":
        with _guess_named(dataset):
            return _Planner(spec, network, needs, dataset).plan(pair_targets(config, needs, dataset))
    try:
        settings = pair_targets(config, needs, dataset)
    except Refusal:
        return _Planner(spec, network, needs, dataset).plan({})
    try:
        return _Planner(spec, network, needs, dataset).plan(settings)
    except Refusal as refusal:  # labels are a bonus here: they give metrics before and after
        targets = [item.target for item in settings.values()]
        unlabelled = replace(dataset, arrays={k: array for k, array in dataset.arrays.items() if k not in targets})
        plan = _Planner(spec, network, needs, unlabelled).plan({})
        plan.notices.append(Notice("labels_unused", f"The job has no metrics. {refusal.detail}"))
        return plan


@contextmanager
def _guess_named(dataset: Dataset) -> Iterator[None]:
    """Labels that do not fit are often just the wrong column."""
    try:
        yield
    except Refusal as refusal:
        guesses = [notice.detail for notice in dataset.notices if notice.code == "target_guessed"]
        if not guesses or refusal.code not in ("label_out_of_range", "invalid_value"):
            raise
        raise Refusal(refusal.code, f"{refusal.detail} {guesses[0]}") from refusal


def _needs(config: Config, network: Network) -> Needs:
    model = network.inference_model
    losses = list(config.loss.values()) if isinstance(config.loss, dict) else [config.loss]
    names = [loss if isinstance(loss, str) else loss.name for loss in losses]
    classes = [str(name) for name in config.data.classes or ()]
    return Needs(
        inputs=[read_input(model, value) for value in inputs_needed_for(model.graph, list(model.graph.outputs))],
        outputs=_output_ports(network),
        config=config.data,
        targets=[loss.target for loss in losses if not isinstance(loss, str) and loss.target],
        labelled=config.task == "train" and set(names) != {"output"},
        class_names=classes or (None if config.replace_head else model_class_names(model)),
    )


def _output_ports(network: Network) -> list[Port]:
    return [Port.of(value) for value in network.model.graph.outputs]


def _check_recalibration(config: Config, network: Network) -> None:
    if config.replace_head:
        raise Refusal("invalid_config", "`replace_head` needs training, and `task` is `recalibrate`.")
    if not network.running_layers:
        detail = (
            "The model has no running statistics to recalibrate. Exporters fold BatchNormalization into the weights "
            "by default: export it again with `optimize=False` (`do_constant_folding=False` in PyTorch's legacy "
            "exporter), or fine-tune it, which restores the folded layers."
        )
        raise Refusal("no_running_statistics", detail)


@dataclass
class _Planner:
    spec: JobSpec
    network: Network
    needs: Needs
    dataset: Dataset

    def plan(self, settings: dict[str, LossConfig]) -> Plan:
        config, network = self.spec.config, self.network
        objective, outputs = self._objective(settings)
        notices = [*network.notices, *self.dataset.notices, *objective.notices]
        inputs = objective.table()
        new_head = self._replace_head(objective, inputs, notices)
        network = self.network
        trained = select_trained(network, config, always=new_head)
        tensors = self._tensors(trained)

        rows = min(config.batch_size, len(inputs))
        model = network.inference_model
        check_lookups(model, inputs)
        forward, remarks = self._fit_batch(outputs, tensors, inputs, rows, bool(new_head))
        rows = forward.only_rows or rows
        notices += remarks if new_head else remarks + confirm_repairs(network, _probe_rows(network, inputs, forward))
        trace = forward.trace(model, rows, tensors)
        objective.choose_terms(trace, rows, forward.probed)
        training, validation = self._split(objective, objective.table())
        if len(training) < (forward.only_rows or 1):
            detail = f"The model works only on batches of {rows}, but there are {len(training)} training rows."
            raise Refusal("too_few_rows", detail)
        config = _resolved(config, objective, min(rows, len(training)))
        notices += self._remarks(objective)

        plan = Plan(config, network, model, forward, objective, training, validation, tensors, trained, [], [], notices)
        if config.task == "train":
            _restore_folded(plan, trace, rows)
            _augment(plan)
        plan.updating = updating_layers(plan.network, config.batchnorm, plan.trained)
        if not plan.updating and (config.task == "recalibrate" or config.batchnorm.recalibrate_after):
            detail = "There are no statistics to recalibrate: the model has none, or all of its layers are frozen."
            raise Refusal("no_running_statistics", detail)
        write_metadata(plan.deployed, objective)
        return plan

    def _objective(self, settings: dict[str, LossConfig]) -> tuple[Objective, list[str]]:
        """The objective, and the values to trace: the outputs with a loss, and the layers to recalibrate."""
        model = self.network.inference_model
        outputs = list(settings)
        if self.spec.config.task == "recalibrate":
            layers = {layer.name for layer in self.network.running_layers}
            outputs += [name_of(node.outputs[0]) for node in model.graph if node.name in layers]
        outputs = list(dict.fromkeys(outputs)) or [name_of(value) for value in model.graph.outputs]
        values = values_by_name(model)
        needed = {value.name for value in inputs_needed_for(model.graph, [values[name] for name in outputs])}
        if not (entries := [entry for entry in self.needs.inputs if entry.port.name in needed]):
            raise Refusal("unsupported_input", f"The outputs {listing(outputs)} depend on no input.")
        objective, new_head = (
            Objective(entries, settings, self.dataset, self.needs.config),
            self.spec.config.replace_head,
        )
        dims = [dim for port in self.needs.outputs for dim in (port.shape or ())[1:] if isinstance(dim, int)]
        if settings:
            objective.learn_class_names(self.needs.class_names, [] if new_head else dims, new_head)
        return objective, outputs

    def _replace_head(self, objective: Objective, inputs: Examples, notices: list[Notice]) -> list[str]:
        config, network = self.spec.config, self.network
        if not config.replace_head:
            return []
        if len(objective.settings) > 1:
            raise Refusal("no_head", f"`replace_head` needs one output with a loss, not {listing(objective.settings)}.")
        (output,) = objective.settings
        example, _ = fit_batch(network.inference_model, [output], self._tensors([]), inputs, 2)
        notices += confirm_repairs(network, _probe_rows(network, inputs, example))
        old = example.trace(network.inference_model, example.only_rows or 2, self._tensors([])).outputs[output]
        classes = objective.count_units(output, Ending.of(old), head_units(network.model, output))
        model = network.model.clone()
        names = replace_head(model, output, classes, config.seed)
        model.metadata_props.pop(CLASS_NAMES_KEY, None)
        self.network = network.with_model(model)
        notices.append(Notice("head_replaced", f"Output {output!r} has a new last layer of {classes} units."))
        return names

    def _fit_batch(
        self, outputs: list[str], tensors: Arrays, inputs: Examples, rows: int, new_head: bool
    ) -> tuple[Forward, list[Notice]]:
        draws = bool(nodes_of(self.network.model, "RandomUniform", "RandomNormal"))
        try:
            return fit_batch(self.network.inference_model, outputs, tensors, inputs, rows, draws)
        except Refusal as refusal:
            if not new_head:
                raise
            detail = f"The nodes behind the last layer do not take another number of classes. {refusal.detail}"
            raise Refusal("no_head", detail) from refusal

    def _tensors(self, trained: list[str]) -> Arrays:
        return read_tensors(self.network.model, [*self.network.parameters, *trained, *self.network.statistics])

    def _split(self, objective: Objective, table: Examples) -> tuple[Examples, Examples | None]:
        config = self.spec.config
        if (self.spec.validation or self.dataset.held_out) and objective.terms:
            try:
                return table, self._validation_table(objective, table)
            except Refusal as refusal:
                raise Refusal(refusal.code, f"In the validation data: {refusal.detail}") from refusal
        if config.task == "recalibrate":
            return table, None
        training, validation = table.split(config.validation_split, config.seed, objective.strata(table))
        if config.early_stopping and validation is None:
            detail = "`early_stopping` needs validation rows. Raise `validation_split`, or upload validation data."
            raise Refusal("invalid_config", detail)
        return training, validation

    def _validation_table(self, objective: Objective, training: Examples) -> Examples:
        dataset = self.dataset
        if self.spec.validation:
            needs = replace(self.needs, like=dataset, class_names=objective.class_names)
            dataset = read_dataset(self.spec.validation, needs)
        table = objective.table(dataset.held_out or dataset)
        check_lookups(self.network.model, table)
        for name, column in table.columns.items():
            if column.row_shape != (wanted := training.columns[name].row_shape):
                shapes = f"{list(column.row_shape)}, and those of the training data {list(wanted)}"
                raise Refusal("shape_mismatch", f"The rows of array {column.source!r} have shape {shapes}.")
        return table

    def _remarks(self, objective: Objective) -> list[Notice]:
        notices = []
        for term in objective.terms:
            if objective.settings[term.output].name == "auto":
                notices += doubts(term, np.asarray(objective.target(term.output)))
        unused = [port.name for port in _output_ports(self.network) if port.name not in objective.settings]
        if unused and self.spec.config.task == "train" and not isinstance(self.spec.config.loss, dict):
            notices.append(Notice("outputs_without_loss", f"The dataset has no targets for {listing(unused)}."))
        return notices


def _probe_rows(network: Network, inputs: Examples, forward: Forward) -> Arrays:
    fixed = (Port.of(value).fixed_batch for value in network.model.graph.inputs if value.name in forward.example)
    return inputs.first(next(filter(None, fixed), None) or forward.only_rows or forward.baked_rows or 1)


def _resolved(config: Config, objective: Objective, rows: int) -> Config:
    loss, names = config.loss, {term.name for term in objective.terms}
    if objective.terms:
        by_output = {term.output: term.settings for term in objective.terms}
        loss = names.pop() if isinstance(loss, str) and len(names) == 1 else by_output
    return config.model_copy(update={"batch_size": rows, "loss": loss})


def _augment(plan: Plan) -> None:
    objective = plan.objective
    images = {entry.port.name: entry.image_axes[0] for entry in objective.entries if entry.image_axes}
    labels = [term.input_name for term in objective.terms if term.name in CROSS_ENTROPIES]
    plan.augmentation, notices = plan_augmentation(plan.config.data.augment, plan.training, images, labels)
    plan.notices += notices


def _restore_folded(plan: Plan, trace: Trace, traced_rows: int) -> None:
    settings, network = plan.config.batchnorm, plan.network
    if not settings.restore_folded or (settings.restore_folded == "auto" and settings.mode == "frozen"):
        return
    shapes = {
        name_of(value): (tensor.shape[0] * plan.config.batch_size // traced_rows, *tensor.shape[1:])
        for value, tensor in trace.values.items()
        if tensor.static_shape
    }
    folded = restored_batchnorm.find_folded(
        network.model, plan.trained, shapes, everywhere=settings.restore_folded is True
    )
    if not folded:
        return
    model = network.model.clone()
    new_biases = restored_batchnorm.add_missing_biases(model, folded)
    plan.deployed = network.with_model(model.clone()).inference_model
    plan.restored = restored_batchnorm.insert_layers(model, folded, new_biases)
    plan.network = network.with_model(model, [item.layer for item in plan.restored])
    added = [name for item in plan.restored for name in item.added]
    statistics = [name for item in plan.restored for name in (item.layer.mean, item.layer.variance)]
    plan.trained += added
    plan.tensors |= read_tensors(model, added + statistics)
    detail = (
        f"BatchNormalization is restored behind {len(folded)} convolutions ({listing(folded, 3)}) for training, and "
        "folded into them again in model.onnx. Set `batchnorm.restore_folded` to false to train without it."
    )
    plan.notices.append(Notice("batchnorm_restored", detail))
