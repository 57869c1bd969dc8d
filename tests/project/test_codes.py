"""The table of codes has just those that the source gives, and the manual has the table."""

import ast
import re
from pathlib import Path

import pytest

from onnxfit.core.codes import CODES, Kind
from onnxfit.data.boxes import placing
from onnxfit.store.records import Base, Listed
from scripts import codes_page

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"[a-z][a-z0-9_]{2,}")
# These are put together while the service runs, or come from a table.
COMPUTED = {
    *(f"{mapper.class_.noun}_not_found" for mapper in Base.registry.mappers if issubclass(mapper.class_, Listed)),
    *(code for code, _ in placing._CHANGES.values()),
    *("bad_request", "not_found", "method_not_allowed"),  # the names of FastAPI's own statuses
}


def callee(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def with_subclasses(names, nodes):
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    found = names | {node.name for node in classes if names.intersection(map(callee, node.bases))}
    return found if found == names else with_subclasses(found, classes)


def places_of_codes(nodes):
    """Return the position of the code among the arguments, for each class and function that takes one."""
    places = dict.fromkeys(with_subclasses({"Problem", "Notice", "ClientError"}, nodes), 0)
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            parameters = [parameter.arg for parameter in node.args.args if parameter.arg != "self"]
            if "code" in parameters:
                places[node.name] = parameters.index("code")
    return places


def given_as_code(node, places):
    """Return the expressions that this node passes or assigns as a code."""
    match node:
        case ast.Call(func=function, args=arguments) if (place := places.get(callee(function))) is not None:
            return arguments[place : place + 1]
        case ast.keyword(arg="code") | ast.Assign(targets=[ast.Name(id="code" | "CODE")]):
            return [node.value]
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            return [value for key, value in pairs if getattr(key, "value", None) == "code"]
    return []


def codes_in(expression):
    match expression:
        case ast.Constant(value=str(text)) if CODE.fullmatch(text):
            return [text]
        case ast.IfExp():
            return [*codes_in(expression.body), *codes_in(expression.orelse)]
    return []


@pytest.fixture(scope="module")
def uses():
    """Each code in the source, with the name of the class or function that it is given to."""
    paths = [path for package in ("app", "onnxfit", "workers") for path in (ROOT / package).rglob("*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    places = places_of_codes(nodes)
    return {
        (code, callee(getattr(node, "func", None)))
        for node in nodes
        for expression in given_as_code(node, places)
        for code in codes_in(expression)
    }


def codes_of(kinds):
    return {code for kind in kinds for code in CODES[kind]}


def test_the_table_has_the_codes_of_the_source_and_no_others(uses):
    assert codes_of(Kind) == {code for code, _ in uses} | COMPUTED, "edit onnxfit/core/codes.py, and run `make docs`"


def test_warnings_and_errors_are_listed_as_such(uses):
    warnings = {code for code, maker in uses if maker in ("Notice", "warn")}
    errors = {code for code, maker in uses if maker in ("Problem", "Refusal", "Fault", "Conflict", "ClientError")}
    assert warnings - codes_of(codes_page.WARNINGS) == set()
    assert errors - codes_of(codes_page.ERRORS) == set()


def test_the_page_is_current_and_has_every_kind():
    assert {*codes_page.ERRORS, *codes_page.WARNINGS} == set(Kind)
    assert codes_page.PAGE.read_text() == codes_page.render(), "run `make docs`"
