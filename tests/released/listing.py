"""Writes and reads names.txt, the list of everything that a release let a program import.

A module's name is followed by one indented line for each of its names. `...` stands for a default.
`from MODULE: NAMES` lists what the module imported from elsewhere in the project.
"""

import inspect
import re
from itertools import groupby

from tests.released import surface


def write():
    lines = []
    for module in surface.modules():
        lines.append(module.__name__)
        origins = surface.imported_names(module).values()
        for origin, names in groupby(origins, lambda it: it.partition(":")[0]):
            lines.append(f"  from {origin}: {' '.join(it.partition(':')[2] for it in names)}")
        for defined in surface.defined_names(module):
            for name, signature in surface.entries(defined, getattr(module, defined)):
                lines.append(f"  {name}{_arguments(name, signature) if signature else ''}")
    return "\n".join(lines) + "\n"


def read(text):
    """Maps each module to its lines."""
    blocks = re.findall(r"^(\S+)\n((?:  .*\n)*)", text, re.MULTILINE)
    return {module: [line.strip() for line in block.splitlines()] for module, block in blocks}


def parse_signature(arguments):
    return inspect.signature(eval(f"lambda {arguments}: None"))


def _arguments(name, signature):
    parameters = list(signature.parameters.values())
    if (forwarded := _forwarded(name)) and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        parameters[-1:] = [it for it in forwarded if it.name not in signature.parameters]
    bare = [
        it.replace(annotation=it.empty, default=it.empty if it.default is it.empty else ...)
        for it in parameters
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def _forwarded(name):
    """The keywords that a construct took through `**`, which its own signature does not show."""
    from logitgate.manifest import Endpoint
    from logitgate_stacks import HostedEndpoint

    receivers = {
        "ChatEndpoint": HostedEndpoint,
        "DecisionEndpoint": HostedEndpoint,
        "Host.add_endpoint": Endpoint,
    }
    if name not in receivers:
        return []
    parameters = surface.signature(receivers[name]).parameters.values()
    return [it for it in parameters if it.name != "variables"]
