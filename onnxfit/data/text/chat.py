"""Writes a conversation out with the model's own chat template, in Jinja's sandbox."""

import ast
import json
import re
from datetime import date
from functools import cache
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal, one_line
from onnxfit.core.unicode import with_valid_text
from onnxfit.data.records.reader import Record
from onnxfit.data.tables.names import folded
from onnxfit.data.text.cells import bad_cell

Message = dict[str, Any]

ASSISTANT = "assistant"
_SHAREGPT_ROLES = {"human": "user", "gpt": ASSISTANT}
_USUAL_ROLES = ("system", "user", ASSISTANT, "tool")


class ChatTemplate(Decided):
    source: str
    bos_token: str
    eos_token: str
    today: date
    """Some templates write the date, which must not change when a job goes on."""

    def render(self, record: Record, messages: list[Message], opens_answer: bool = False) -> str:
        template = _compiled(self.source)
        try:
            return template.render(
                messages=messages,
                add_generation_prompt=opens_answer,
                bos_token=self.bos_token,
                eos_token=self.eos_token,
                strftime_now=self.today.strftime,
            )
        except Exception as error:  # a template is a program, and may raise anything
            detail = f"In {record.place}, the model's chat template refuses the messages: {one_line(error)}"
            raise Refusal("invalid_value", detail, upload="dataset") from error


def messages_in(record: Record, column: str) -> list[Message]:
    value = record.values.get(column)
    if isinstance(value, str):
        try:
            value = with_valid_text(_parsed(value))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise bad_cell(record, column, "is not a list of messages, as JSON or Python writes one") from None
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        raise bad_cell(record, column, "is not a list of messages")
    messages = list(map(_in_usual_form, value))
    if not all(isinstance(message.get(key), str) for message in messages for key in ("role", "content")):
        raise bad_cell(record, column, "has a message without a `role` or a `content` that is a text")
    return [message | {"role": _usual_spelling(message["role"])} for message in messages]


def _usual_spelling(role: str) -> str:
    """An answer by `Assistant` would otherwise be no target."""
    return folded(role) if folded(role) in _USUAL_ROLES else role


def _parsed(cell: str) -> Any:
    """pandas writes a list as Python does, and an array with line breaks in place of its commas."""
    try:
        return json.loads(cell)
    except ValueError:
        return ast.literal_eval(re.sub(r"}\s*\n\s*{", "}, {", cell))


def _in_usual_form(message: Message) -> Message:
    """ShareGPT has other names. Parquet gives every message each key that any has."""
    if isinstance(speaker := message.get("from"), str):
        return {"role": _SHAREGPT_ROLES.get(folded(speaker), speaker), "content": message.get("value")}
    return {key: value for key, value in message.items() if value is not None}


class _GenerationBlock(Extension):
    """Some templates mark the assistant's words. The mark writes nothing."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@cache
def _compiled(source: str) -> jinja2.Template:
    """Templates are written for these settings."""
    extensions = [loopcontrols, _GenerationBlock]
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.globals["raise_exception"] = _refuse
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateError as error:
        detail = f"The model's chat template is not valid Jinja: {one_line(error)}"
        raise Refusal("invalid_model", detail, upload="model") from error
