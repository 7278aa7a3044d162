"""What the endpoints in one scope have between them."""

from collections.abc import Callable
from typing import TypeVar, cast

from constructs import Construct

T = TypeVar("T", bound=Construct)


def shared(endpoint: Construct, id: str, make: Callable[..., T], *arguments: object) -> T:
    """Returns the construct beside an endpoint that has this id, and makes it on first use."""
    scope = endpoint.node.scope
    assert isinstance(scope, Construct)
    return cast(T, scope.node.try_find_child(id)) or make(scope, id, *arguments)
