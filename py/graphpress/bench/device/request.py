"""Separates the flags that the host acts on from those that the device's binary takes."""

from dataclasses import dataclass, field
from os.path import exists, expanduser

from graphpress.base.errors import InputError


@dataclass
class Request:
    """Each text is the flag of that name, or empty."""

    device: str = ""
    device_abi: str = ""
    device_binary: str = ""
    output_json: str = ""
    benchmark_name: str = ""
    output_prefix: str = ""
    graphs: list[str] = field(default_factory=list)
    other_flags: list[str] = field(default_factory=list)

    @property
    def writes_entries(self) -> bool:
        return bool(self.benchmark_name and self.output_prefix)


_PATH_FLAGS = ("--device_binary", "--output_json", "--output_prefix")
_TEXT_FLAGS = ("--device", "--device_abi", "--benchmark_name")


def parse_request(words: list[str]) -> Request:
    request = Request()
    for word in words:
        flag, equals, value = word.partition("=")
        if not flag.startswith("--"):
            raise InputError(f"{word!r} is not a flag: write --flag=value")
        if flag not in ("--graph", *_PATH_FLAGS, *_TEXT_FLAGS):
            request.other_flags.append(word)
        elif not equals and flag != "--device":
            raise InputError(f"{flag} needs a value: write {flag}=value")
        elif flag == "--graph":
            paths = [value] if exists(expanduser(value)) else value.split(",")
            request.graphs += [expanduser(path) for path in paths if path]
        else:
            setattr(request, flag[2:], expanduser(value) if flag in _PATH_FLAGS else value)
    if not request.graphs:
        raise InputError("--graph is required: give the path of a GraphDef on this computer")
    return request
