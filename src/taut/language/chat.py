"""Chat templates, rendered as `transformers` renders them. They come with the model, so they run in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn, TypeAlias

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from taut.errors import InputError, ModelError

Messages: TypeAlias = Sequence[Mapping[str, Any]]


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {message}")


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str], place: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _refuse, "strftime_now": lambda layout: datetime.now().strftime(layout)}
        self._place = place
        try:
            self._template = environment.from_string(source, {**helpers, **special_tokens})
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template in {place} is not valid: {error}") from None

    def render(self, messages: Messages) -> str:
        """The conversation, up to where the assistant's next words begin."""
        try:
            return self._template.render(messages=messages, tools=None, documents=None, add_generation_prompt=True)
        except InputError:
            raise
        except SecurityError as error:
            raise ModelError(f"the chat template in {self._place} does what no template may: {error}") from None
        except Exception as error:  # a template can raise whatever Python can
            raise InputError(f"the chat template in {self._place} fails on these messages: {error}") from None
