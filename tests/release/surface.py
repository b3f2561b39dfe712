"""Describes the command's flags and the Python API, as frozen/surface.json does for the release.

Run as a script, it prints the description of the `maar` on PATH and the package on PYTHONPATH.
"""

import inspect
import json
import re
import subprocess

OPTION = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", re.MULTILINE)
OPERAND = re.compile(r"^  ([<\[])[A-Z]+[>\]](\.\.\.)?", re.MULTILINE)


def help_text(*command):
    return subprocess.check_output(["maar", *command, "-h"], text=True)


def describe_command(name):
    text = help_text(name)
    flags = {}
    for short, long, value in OPTION.findall(text):
        flags |= dict.fromkeys(filter(None, [short, long]), "value" if value else "switch")
    operands = [
        {"required": bracket == "<", "many": bool(dots)} for bracket, dots in OPERAND.findall(text)
    ]
    required = re.findall(r" (--[\w-]+) <", re.search(r"^Usage:.*", text, re.MULTILINE)[0])
    return {"flags": flags, "operands": operands, "required": required}


def describe_function(function):
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": repr(each.default)})
        for each in inspect.signature(function).parameters.values()
    ]


def describe():
    import maar

    listing = help_text().split("Commands:\n")[1].split("\n\n")[0]
    names = [line.split()[0] for line in listing.splitlines()]
    public = {name: getattr(maar, name) for name in maar.__all__}
    return {
        "commands": {name: describe_command(name) for name in names if name != "help"},
        "functions": {n: describe_function(f) for n, f in public.items() if inspect.isfunction(f)},
        "classes": {
            name: [base.__name__ for base in each.__mro__[1:]]
            for name, each in public.items()
            if inspect.isclass(each)
        },
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
