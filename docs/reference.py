"""A hook of mkdocs that writes the API reference from the docstrings, with a page for each module.

The build fails if the site lacks any name of `tests/data/public_surface.txt`.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

MODULES = [
    "jaxcap",
    *(f"jaxcap.{name}" for name in ("rules", "tasks", "objectives", "theory", "theory.memory")),
    *(f"jaxcap.{name}" for name in ("manifolds", "decoding", "networks", "online", "estimators")),
]
SURFACE = Path(__file__).parents[1] / "tests/data/public_surface.txt"
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|References):\n((?:    .*\n?)+)", re.M)
ENTRY = re.compile(r"^([*\w, ]+): (.*(?:\n +.*)*)", re.M)
TITLES = {"Args": "Arguments"}


def on_config(config: Any) -> None:
    config["nav"].append({"API reference": [{name: f"api/{name}.md"} for name in MODULES]})


def on_files(files: Any, config: Any) -> None:
    for name in MODULES:
        files.append(File.generated(config, f"api/{name}.md", content="\n\n".join(page(name))))


def on_post_build(config: Any) -> None:
    site = Path(config["site_dir"])
    text = "".join(path.read_text(encoding="utf-8") for path in site.glob("api/*/index.html"))
    names = re.findall(r"^[\w.]+", SURFACE.read_text(encoding="utf-8"), re.M)
    if missing := [name for name in names if f'id="{name}"' not in text]:
        raise RuntimeError(f"the API reference lacks {', '.join(missing)}")
    for path in site.rglob("index.html"):
        if found := re.search(r"N</?em>|Alias for field", path.read_text(encoding="utf-8")):
            raise RuntimeError(f"{path} shows {found[0]}")


def page(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield f"# {name}"
    yield markdown(module.__doc__)
    members = {each: getattr(module, each) for each in module.__all__}
    for each, value in sorted(members.items(), key=lambda item: inspect.isclass(item[1])):
        if not inspect.ismodule(value):
            describe = of_class if inspect.isclass(value) else of_function
            yield f"## {each} {{#{name}.{each}}}"
            yield from describe(f"{name}.{each}", value)


def of_function(name: str, function: Any) -> Iterator[str]:
    """Types are shown as the source has them, before their aliases are expanded."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    types = {
        each.arg: f": {ast.unparse(each.annotation)}"
        for each in ast.walk(node.args)
        if isinstance(each, ast.arg) and each.annotation
    }
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if each.default is each.empty else f" = {shown(each.default)}"
        stars = "**" * (each.kind == each.VAR_KEYWORD)
        parts.append(stars + each.name + types.get(each.name, "") + default)
    parts = [each for each in parts if each != "self"]
    call = ", ".join(parts)
    if len(call) > 60:
        call = "\n" + "".join(f"    {each},\n" for each in parts)
    yield f"```python\n{name.rpartition('.')[2]}({call})\n```"
    yield markdown(inspect.getdoc(function))


def shown(default: Any) -> str:
    return default.__name__ if hasattr(default, "__name__") else repr(default)


def of_class(name: str, cls: type) -> Iterator[str]:
    """With all that it inherits, so that no base class need be named."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith("jaxcap")]
    if not dataclasses.is_dataclass(cls) and "__init__" in vars(cls):
        yield next(of_function(name, cls.__init__))
    yield markdown(inspect.getdoc(cls), leave_out="Attributes")

    meanings = {}
    for each in reversed(ours):
        sections = dict(SECTION.findall(inspect.cleandoc(each.__doc__ or "")))
        for names, text in entries(sections.get("Attributes", "")):
            meanings |= dict.fromkeys(names.split(", "), text)
    fields = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "_fields", ())
    if issubclass(cls, enum.Enum):
        fields = cls.__members__
    members = dict.fromkeys([*fields, *meanings, *(key for each in ours for key in vars(each))])
    methods, rows, plain = [], [], []
    for key in (key for key in members if not key.startswith(("_", "set_"))):
        value, label = getattr(cls, key, None), f"`{key}`{{#{name}.{key}}}"
        if isinstance(value, property | functools.cached_property):
            meanings.setdefault(key, " ".join((inspect.getdoc(value) or "").split()))
        if inspect.isfunction(value):
            methods += [f"### {cls.__name__}.{key} {{#{name}.{key}}}", *of_function(key, value)]
        elif meanings.get(key):
            rows.append(f"- {label}: {escaped(meanings[key])}")
        else:
            plain.append(label)
    if rows or plain:
        yield from ["**Attributes**", "\n".join(rows + [f"- {', '.join(plain)}"] * bool(plain))]
    yield from methods


def entries(section: str) -> list[tuple[str, str]]:
    found = ENTRY.findall(textwrap.dedent(section))
    return [(names, " ".join(text.split())) for names, text in found]


def markdown(docstring: str | None, leave_out: str = "") -> str:
    def block(text: str) -> str:
        if text.startswith(">>>"):
            return f"```python\n{text}\n```"
        if not (section := SECTION.match(text)):
            return text if text.startswith("    ") else escaped(re.sub("::$", ":", text))
        title, body = section.groups()
        if title == leave_out:
            return ""
        if title not in ("Args", "Attributes"):
            return f"**{title}.** {escaped(' '.join(body.split()))}"
        items = (f"- `{names}`: {escaped(meaning)}" for names, meaning in entries(body))
        return "\n".join([f"**{TITLES.get(title, title)}**\n", *items])

    return "\n\n".join(map(block, (docstring or "").strip().split("\n\n")))


def escaped(prose: str) -> str:
    """Outside code, a star or an angle bracket is mathematics."""
    parts = prose.split("`")
    parts[::2] = [each.replace("*", r"\*").replace("<", "&lt;") for each in parts[::2]]
    return "`".join(parts)
