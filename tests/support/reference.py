"""The pages of docs/reference/ that are generated from the code. `make reference` writes them."""

import inspect
import json
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from constgnn.cli import app
from constgnn.operations.table import OPERATIONS, WRITE
from constgnn.settings import PREFIX, Settings

_NOTE = "`make reference` generates this page from the code."
_USUAL = {
    "graph": "The graph's name.",
    "graph_version": "The version of the graph that was read.",
    "model": "The model's name.",
    "model_version": "The version of the model.",
    "node": "The node's id.",
    "id": "Its id.",
    "name": "Its name.",
    "source": "The id of the source.",
    "target": "The id of the target.",
    "degree": "The number of neighbours.",
    "epsilon": "The epsilon that was asked for.",
    "delta": "The chance that the bound does not hold.",
    "seed": "The seed that was used.",
    "queries": "What the answer cost.",
}
"""For the fields that say nothing of themselves."""


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def settings():
    yield "# Settings"
    yield f"Each setting is an environment variable, which a command's option of that name overrides. {_NOTE}"
    rows = (
        [f"`{PREFIX}{name.upper()}`", _default(field), field.description]
        for name, field in Settings.model_fields.items()
    )
    yield table(["variable", "default", "meaning"], rows)
    yield "`CONSTGNN_GRAPH` and `CONSTGNN_MODEL` set the defaults of the options `--graph` and `--model`."


def commands():
    yield "# Commands"
    yield f"`constgnn COMMAND --help` prints the same text. {_NOTE}"
    every = dict(_leaves(typer.main.get_command(app), "constgnn"))
    rows = [_option(each) for command in every.values() for each in command.params]
    shared = [row for row in dict.fromkeys(rows) if rows.count(row) >= 6]
    yield "## Options that many commands take"
    yield table(["option", "default", "meaning"], shared)
    for name, command in every.items():
        own = list(map(_option, command.params))
        yield f"## {name}"
        yield " ".join(command.help.split())
        if special := [row for row in own if row not in shared]:
            yield table(["argument or option", "default", "meaning"], special)
        if common := [row[0] for row in own if row in shared]:
            yield f"It also takes {', '.join(common)}."


def routes():
    yield "# Routes"
    yield (
        "[The HTTP API](http.md) explains how to use these routes, and lists their errors. A running server "
        f"has the same reference at `/docs`, with examples that work on the demo. {_NOTE}"
    )
    objects = {}
    for route, operation in OPERATIONS.items():
        yield f"## {route}"
        yield " ".join(inspect.getdoc(operation.run).split()) + " It needs a write key." * (
            operation.access is WRITE
        )
        for title, model in ("request", operation.body), ("reply", operation.reply):
            if model:
                yield _fields(f"in the {title}", model, objects)
    yield "## Objects"
    done = set()
    while name := min(objects.keys() - done, default=None):
        done.add(name)
        yield f"### {name}"
        yield _fields("field", objects[name], objects)


def _fields(title, model, objects):
    rows = []
    for name, field in model.model_fields.items():
        inner = {each.__name__: each for each in _models_in(field.annotation)}
        objects |= inner
        links = " or ".join(f"[{each}](#{each.lower()})" for each in inner)
        meaning = " ".join(filter(None, [field.description or _USUAL.get(name), links and f"See {links}."]))
        rows.append([f"`{name}`", *[_default(field, "required")] * hasattr(model, "parse"), meaning])
    plain = [row[0] for row in rows if not any(row[1:])]
    explained = table(
        [title, *["default"] * hasattr(model, "parse"), "meaning"], (row for row in rows if any(row[1:]))
    )
    if len(plain) == len(rows):
        return f"Its fields are {', '.join(plain)}."
    return explained + f"\n\nIt also has {', '.join(plain)}." * bool(plain)


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for each in typing.get_args(annotation):
        yield from _models_in(each)


def _default(field, required=""):
    if field.is_required():
        return required
    return (
        "" if field.default_factory or field.default in (None, "", []) else f"`{json.dumps(field.default)}`"
    )


def _leaves(command, name):
    for word, inner in getattr(command, "commands", {}).items():
        yield from _leaves(inner, f"{name} {word}")
    if not hasattr(command, "commands"):
        yield name, command


def _option(option):
    names = [*option.opts, *option.secondary_opts] if option.opts[0][0] == "-" else [option.name.upper()]
    default = option.show_default if isinstance(option.show_default, str) else option.default
    shown = "required" if option.required else "" if default is None or default is False else str(default)
    return (
        ", ".join(f"`{name}`" for name in names),
        shown,
        re.sub(r"(?<!`)(--[a-z-]+)", r"`\1`", option.help or ""),
    )


PAGES = {"settings": settings, "commands": commands, "routes": routes}


def text(page):
    return "\n\n".join(PAGES[page]()) + "\n"


if __name__ == "__main__":
    for each in PAGES:
        (Path(__file__).parents[2] / f"docs/reference/{each}.md").write_text(text(each))
