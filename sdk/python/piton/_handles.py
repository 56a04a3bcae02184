"""What the host holds for a call."""

from typing import Any, Self


class Closable:
    """It is given back at the end of a `with` block, or once nothing refers to it."""

    _raw: Any

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives it back before the call ends."""
        self._raw.__exit__(None, None, None)
