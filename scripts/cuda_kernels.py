"""Prints which standard operators the installed GPU package places on CUDA, for tests/kernels/cuda_kernels.toml.

It opens a session for one node of each operator and type, and runs none.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import onnx
import onnxruntime
from onnx import helper

from onnxfit.compiler.schemas import OPSET, schema_of
from onnxfit.runtime.cuda import PROVIDER, prepare
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.sessions import IR_VERSION, session_options

TYPES = ("float", "int64", "int32", "bool")
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_PLACEHOLDERS: dict[str, Any] = {"INT": 1, "INTS": [1, 1], "FLOAT": 1.0, "STRING": "i"}


def type_variables(schema: onnx.defs.OpSchema) -> dict[str, int]:
    """Return the type variables of the required inputs, each with the position of its first input."""
    found: dict[str, int] = {}
    for position, formal in enumerate(schema.inputs):
        if formal.option != _OPTIONAL and "(" not in formal.type_str:
            found.setdefault(formal.type_str, position)
    return found


def _one_node(schema: Any, chosen: dict[str, str]) -> onnx.ModelProto:
    inputs = []
    for formal in schema.inputs[: schema.min_input]:
        name = chosen.get(formal.type_str) or formal.type_str.removeprefix("tensor(").removesuffix(")")
        inputs.append(helper.make_tensor_value_info(formal.name, getattr(onnx.TensorProto, name.upper()), None))
    attrs = {name: _PLACEHOLDERS[item.type.name] for name, item in schema.attributes.items() if item.required}
    if schema.name == "Split":
        attrs["num_outputs"] = 1
    outputs = [f"output{i}" for i in range(max(1, schema.min_output))]
    node = helper.make_node(schema.name, [item.name for item in inputs], outputs, **attrs)
    graph = helper.make_graph([node], "probe", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _is_placed(model: onnx.ModelProto) -> bool:
    options = session_options(threads=1)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, [PROVIDER], enable_fallback=False)
    except Exception as error:  # a kernel that was found may still object to the placeholders
        return "/core/providers/" in str(error)
    return True


def signatures(op: str) -> Iterator[str]:
    schema = schema_of(op)
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    variables = list(type_variables(schema))
    choices = [[name for name in TYPES if f"tensor({name})" in allowed[variable]] for variable in variables]
    for types in product(*choices):
        try:
            model = _one_node(schema, dict(zip(variables, types, strict=True)))
        except (KeyError, AttributeError):  # it takes a graph, a tensor as an attribute, or a sequence
            return
        if _is_placed(model):
            yield ",".join(types)


def main() -> None:
    prepare(0, tf32=False)
    runtime = installed_runtime()
    print(f'["{runtime.package} {runtime.version}".standard]')
    for op in sorted({item.name for item in onnx.defs.get_all_schemas() if onnx.defs.has(item.name, OPSET)}):
        if not type_variables(schema_of(op)):
            continue
        if found := list(signatures(op)):
            print(f'{op} = "{" ".join(found)}"')


if __name__ == "__main__":
    main()
