"""The class names that a model carries."""

import ast
import json

import onnx_ir as ir

CLASS_NAMES_KEY = "class_names"


def model_class_names(model: ir.Model) -> list[str] | None:
    """Ours, or those that Ultralytics writes as a Python dictionary."""
    metadata = model.metadata_props
    try:
        if CLASS_NAMES_KEY in metadata:
            names = json.loads(metadata[CLASS_NAMES_KEY])
        else:
            numbered = ast.literal_eval(metadata.get("names", "{}"))
            names = [numbered[index] for index in range(len(numbered))]
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError):
        return None
    return [str(name) for name in names] if isinstance(names, list) and len(names) > 1 else None
