"""`shiftbench new`: a method that works, to be edited."""

import keyword
import re
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template

from shiftbench import methods
from shiftbench.benchmark.report.terminal import console
from shiftbench.datamodules.errors import InputError
from shiftbench.methods.index import built_in


def new(name: str, solver: bool) -> Path:
    """`name` is a class, a method's name or a file: MyMethod, my-method, ideas/my_method.py."""
    given = Path(name.removesuffix(".py"))
    if not re.fullmatch(r"[A-Za-z][\w-]*", given.name, re.ASCII):
        raise InputError(f"{given.name!r} cannot name a class. Use letters, digits and hyphens.")
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z0-9]*|\d+", given.name)
    stem, class_name = "_".join(words).lower(), "".join(map(str.capitalize, words))
    file = given.with_name(f"{given.name if name.endswith('.py') else stem}.py")

    if class_name in {*dir(methods), *keyword.kwlist, "F", "Tensor"} or (
        stem.replace("_", "-") in built_in()
    ):
        raise InputError(f"The name {class_name} is taken. Choose another.")
    template = files(__package__) / "templates" / f"{'solver' if solver else 'gradient'}.py.txt"
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as written:
            written.write(Template(template.read_text("utf-8")).substitute(name=class_name))
    except FileExistsError:
        raise InputError(f"{file} exists, and is left as it is. Choose another name.") from None
    reference = shlex.quote(f"{file}:{class_name}")
    console().print(
        f"Wrote {file}. Edit its {'solve' if solver else 'losses'}, and then:\n"
        f"  shiftbench check {reference}\n"
        f"  shiftbench compare {reference} --setting open --dataset office31"
    )
    return file
