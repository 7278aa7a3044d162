"""Says how to write a number, when a flag that takes one is given something else."""

from typing import Any, get_args, get_type_hints

from typer import BadParameter
from typer.core import TyperCommand


class NumberAdvice(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # Parsing uses the list up.
        try:
            return super().parse_args(ctx, args)
        except BadParameter as error:
            name = getattr(error.param, "name", "")
            if kind := self.number_type(name):
                text = str(self.make_parser(ctx).parse_args(given)[0].get(name, 0))
                try:
                    kind(text)
                except ValueError:
                    from logitgate.manifest.explain import number_fault

                    error.message = number_fault(text, whole=kind is int)
            raise

    def number_type(self, name: str) -> type[int] | type[float] | None:
        """Reads the command's own annotation, since typer's versions describe types differently."""
        hint = get_type_hints(self.callback).get(name)
        return next((kind for kind in (int, float) if kind in (hint, *get_args(hint))), None)
