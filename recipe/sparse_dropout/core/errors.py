"""What we tell users when something is wrong."""

import sys
from collections.abc import Sequence

FEW = 3  # even a tiny set may lose this many utterances, up to a third of it


class Error(Exception):
    """A fault that the user can mend. Commands print it without a traceback."""


class NewerFormat(Error):
    """A file from a later release, which must not be taken for a damaged one."""


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def tolerate(lost: Sequence[str], total: int, fault: str, outcome: str, remedy: str, share: float = 0.1) -> None:
    """Count a few lost utterances; stop if they are more than `share` of the set. A share of 0 allows none."""
    message = f"{len(lost)} of {total} utterances {fault} ({some(lost)})"
    allowed = max(share * total, min(FEW, total // 3)) if share else 0
    if len(lost) > allowed:
        raise Error(f"{message}. {remedy}")
    if lost:
        warn(f"{message}; {outcome}")
