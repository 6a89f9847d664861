"""The snapshot of the public signatures and flags. `python -m tests.public_api` adds to it."""

import contextlib
import inspect
import io
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

from docs.generate import FORWARDED, PRIVATE_KEYWORDS, entries
from pliant.cli import commands_by_name, main

SNAPSHOT = Path(__file__).with_suffix(".txt")


def has_member(owner, name):
    """Also fields, and attributes that its methods assign."""
    own = [each for each in owner.__mro__ if each.__module__.startswith("pliant")]
    assigned = rf"^\s*(?:[\w.]+, )*self\.{name}(?:, [\w.]+)*(?:: [^=\n]+)? = "
    return any(
        name in vars(each)
        or name in inspect.get_annotations(each)
        or re.search(assigned, inspect.getsource(each), re.MULTILINE)
        for each in own
    )


def arguments(function, name=None):
    """Such as ["a", "b=", "*", "c="], in which `=` marks an optional one and `*` ends the positional ones."""
    positional, keywords = [], []
    for each in inspect.signature(function).parameters.values():
        if each.name == "self" or (each.kind is each.KEYWORD_ONLY and each.name in PRIVATE_KEYWORDS):
            continue
        if each.kind is each.VAR_KEYWORD:
            passed_on = arguments(resolve_name(FORWARDED[name])) if name in FORWARDED else []
            keywords += [word for word in passed_on if word.endswith("=")]
        elif each.kind is each.VAR_POSITIONAL:
            positional.append("...=")
        else:
            word = each.name + "=" * (each.default is not each.empty)
            (keywords if each.kind is each.KEYWORD_ONLY else positional).append(word)
    return [*positional, "*", *sorted(set(keywords) - set(positional))] if keywords else positional


def flags(command):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
        main([command, "--help"])
    rows = re.findall(r"^\W (?:(-\w)\b.*?)?(--[\w-]+)", text.getvalue(), re.MULTILINE)
    return sorted({flag for row in rows for flag in row if flag})


def surface():
    """Each public name with its arguments, and each command with its flags."""
    found = {}
    for entry in entries():
        name, thing = f"{entry.section}.{entry.name}", entry.resolve()
        found[name] = arguments(thing, name) if entry.is_constructed or inspect.isfunction(thing) else []
        for member in entry.members:
            value = getattr(thing, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            found[f"{name}.{member}"] = arguments(value) if is_method else []
    vector = resolve_name("pliant.planning.environment:TwinVectorEnv")
    found["pliant/Twin-v0"] = arguments(vector, "pliant/Twin-v0")
    found["pliant/Task-v0"] = arguments(resolve_name("pliant.tasks.environment:TaskVectorEnv"))
    return found | {f"pliant {command}": flags(command) for command in commands_by_name()}


def stored():
    lines = (line.partition(":") for line in SNAPSHOT.read_text("utf-8").splitlines())
    return {name: words.split() for name, _, words in lines}


def breaks(before, now):
    """What a program that was written against `before` would trip over."""
    found = [f"{name} is gone" for name in before if name not in now]
    for name in before.keys() & now.keys():
        old, new = ([word.rstrip("=") for word in each[name]] for each in (before, now))
        found += [f"{name} has lost {word}" for word in old if word not in (*new, "*")]
        if not name.startswith("pliant "):
            required = [word for word in now[name] if word[-1] not in "=*" and word not in before[name]]
            found += [f"{name} now requires {word}" for word in required]
            positional = old[: [*old, "*"].index("*")]
            if new[: len(positional)] != positional:
                found.append(f"{name} no longer starts with {', '.join(positional)}")
    return sorted(found)


if __name__ == "__main__":
    now = surface()
    if SNAPSHOT.exists() and (broken := breaks(stored(), now)):
        sys.exit("\n".join([*broken, f"To break these on purpose, first delete their lines in {SNAPSHOT}."]))
    SNAPSHOT.write_text("".join(" ".join([f"{name}:", *now[name]]) + "\n" for name in sorted(now)), "utf-8")
