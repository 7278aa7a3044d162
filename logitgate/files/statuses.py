"""Notices a column `state` that holds a status such as "open", and not the text to decide on."""

_MOST_VALUES, _MOST_CHARS = 10, 24


class StatusWatch:
    """Looks at each state of a file, in constant memory."""

    def __init__(self) -> None:
        self._values: dict[str, None] | None = {}
        self._count = 0

    def see(self, state: object) -> None:
        if self._values is None:
            return
        self._count += 1
        if not isinstance(state, str) or len(state) > _MOST_CHARS:
            self._values = None
        else:
            self._values[state] = None
            if len(self._values) > _MOST_VALUES:
                self._values = None

    @property
    def statuses(self) -> str | None:
        """The states in words, if a few short values have repeated as every one."""
        if not self._values or len(self._values) == self._count:
            return None
        return " or ".join(map(repr, self._values))

    def warning(self, name: str) -> str | None:
        return self.statuses and (
            f"Every state in {name} is {self.statuses}. If the text is in "
            "another column, name it with --state-column, or in a decision's cases.columns.state."
        )
