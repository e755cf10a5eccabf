"""How the command spells an option that a lower layer names."""

import shlex

from wiretape.streams.errors import Option


def as_flag(option: Option) -> str:
    flag = "--" + option.name.replace("_hosts", "_host").replace("_", "-")
    if isinstance(option.value, list):
        return " ".join(f"{flag} {shlex.quote(value)}" for value in option.value)
    if isinstance(option.value, str):
        return f"{flag} {option.value}"
    return flag
