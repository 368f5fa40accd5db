"""The public names and signatures. `data/public_surface.txt` shows a reviewer any change to them.

To write that file again, run `python -m tests.test_public_surface`.
"""

import dataclasses
import enum
import importlib
import inspect
import re
from importlib import metadata

import pytest

import jaxcap
from jaxcap.cli import main
from tests.helpers import DATA

MODULES = [
    "",
    ".decoding",
    ".estimators",
    ".manifolds",
    ".networks",
    ".objectives",
    ".online",
    ".rules",
    ".tasks",
    ".theory",
    ".theory.memory",
]


def public_objects():
    for suffix in MODULES:
        module = importlib.import_module(f"jaxcap{suffix}")
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def call_form(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<PjitFunction of <function (\w+) at \w+>>", r"\1", text)


def promises(name, value):
    if not inspect.isclass(value):
        yield name + call_form(value)
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    else:
        is_record = dataclasses.is_dataclass(value)
        yield name if is_record else name + call_form(value)
        fields = [field.name for field in dataclasses.fields(value)] if is_record else []
        ours = [each for each in value.__mro__ if each.__module__.startswith("jaxcap")]
        for member in sorted({*fields, *(member for each in ours for member in vars(each))}):
            if not member.startswith(("_", "set_")):
                method = getattr(value, member, None)
                yield f"{name}.{member}" + (call_form(method) if inspect.isfunction(method) else "")


def surface():
    return [line for name, value in public_objects() for line in promises(name, value)]


def test_names_and_signatures_are_those_listed():
    assert surface() == (DATA / "public_surface.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("reproduce", "out seed trials n format"),
        ("sweep", "alphas n trials task seed dtype no-nested out checkpoint grid"),
        ("sweep", "distributed coordinator processes process-id"),
    ],
)
def test_the_commands_keep_their_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(flags.split()) <= set(re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.M))


def test_each_name_has_a_runnable_example():
    assert [name for name, value in public_objects() if ">>>" not in value.__doc__] == []


def test_the_types_that_functions_return_can_be_imported():
    public = [value for _, value in public_objects()]
    returned = (
        inspect.signature(each).return_annotation for each in public if inspect.isfunction(each)
    )
    ours = [each for each in returned if getattr(each, "__module__", "").startswith("jaxcap")]
    assert [each for each in ours if each not in public] == []


def test_the_version_is_the_packages():
    assert jaxcap.__version__ == metadata.version("jaxcap")


if __name__ == "__main__":
    (DATA / "public_surface.txt").write_text("\n".join(surface()) + "\n", encoding="utf-8")
