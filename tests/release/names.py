"""The names that a release's manual shows: options, Python signatures, fields of requests, and metrics."""

import inspect
import re
from importlib import import_module

import typer

import constgnn
from constgnn.cli import app

IMPORTS = {
    "constgnn_models.answers": ["Ask"],
    "constgnn_models.gradients": ["gradient"],
    "constgnn_models.synthetic": ["hub_graph", "random_sage"],
    "constgnn_storage.memory": ["MemoryGraph"],
    "constgnn": ["Client", "Local", "Recipe"],
}
_NOT_SHOWN = ("self", "gain")


def commands(command=None, name="constgnn"):
    command = command or typer.main.get_command(app)
    found, arguments = {}, 0
    for each in command.params:
        arguments += each.param_type_name == "argument"
        flags = [f"argument {arguments}"] if each.param_type_name == "argument" else each.opts
        for flag in [*flags, *each.secondary_opts]:
            found[f"{name} {flag}"] = _granted(
                default=each.default,
                optional=not each.required,
                many=each.multiple or each.nargs != 1,
                variable=each.envvar,
            )
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def python():
    """Signatures, error codes and the fields of results."""
    found = {}
    for module, names in IMPORTS.items():
        for name in names:
            found[name] = _parameters(value := getattr(import_module(module), name))
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if module == "constgnn" and not method.startswith("_"):
                    found[f"{name}.{method}"] = _parameters(function)
    for name in constgnn.__all__:
        if isinstance(kind := getattr(constgnn, name), type) and issubclass(kind, constgnn.ConstgnnError):
            found[name] = getattr(kind, "code", None)
    for name, kind in inspect.getmembers(constgnn.results, inspect.isclass):
        if kind.__module__ == "constgnn.results" and not name.startswith("_"):
            fields = getattr(kind, "model_fields", None) or getattr(kind, "__dataclass_fields__", ())
            found[f"results.{name}"] = {field: True for field in fields if not field.startswith("_")}
    return found


def _parameters(function):
    return {
        each.name: _granted(
            place=place + 1 if each.kind is each.POSITIONAL_OR_KEYWORD else None,
            optional=each.default is not each.empty,
            default=each.default if isinstance(each.default, str | int | float) else None,
        )
        for place, each in enumerate(inspect.signature(function).parameters.values())
        if each.name not in _NOT_SHOWN and each.kind is not each.VAR_KEYWORD
    }


def routes(client):
    """What each route accepts, from the OpenAPI document."""
    document = client.get("/openapi.json").json()

    def fields(schema):
        schema = document["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)
        inner = [*schema.get("anyOf", ()), *([schema["items"]] if schema.get("items") else ())]
        return {name: each for part in inner for name, each in fields(part).items()} | {
            name: _granted(optional=name not in schema.get("required", ()), default=each.get("default"))
            | _granted(fields=fields(each))
            for name, each in schema.get("properties", {}).items()
        }

    return {
        f"{method.upper()} {path}": {each["name"]: {} for each in operation.get("parameters", ())}
        | fields(
            operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        )
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def metrics(client):
    """Each metric's type and the names of its labels."""
    client.post("/embed/0", json={"model": "two"})
    text = client.get("/metrics").text
    return {
        name: {"type": kind}
        | dict.fromkeys(re.findall(r'(\w+)="', "".join(re.findall(rf"(?m)^{name}\w*{{.*", text))), True)
        for name, kind in re.findall(r"(?m)^# TYPE (constgnn_\w+) (\w+)", text)
        if not name.endswith("_created")
    }


def _granted(**properties):
    """A program cannot rely on what was absent: a later release may add it."""
    return {name: value for name, value in properties.items() if value or (value == 0 and value is not False)}
