"""What we tell users when something is wrong."""

import sys
from collections.abc import Sequence


class Error(Exception):
    """A fault that the user can mend. Commands print it without a traceback."""


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def tolerate(lost: Sequence[str], total: int, fault: str, outcome: str, remedy: str, share: float = 0.1) -> None:
    """Count a few lost utterances; stop if there are many."""
    message = f"{len(lost)} of {total} utterances {fault} ({some(lost)})"
    if len(lost) > (share and max(share * total, min(3, total // 3))):
        raise Error(f"{message}. {remedy}")
    if lost:
        warn(f"{message}; {outcome}")
