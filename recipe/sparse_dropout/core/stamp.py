"""`<step>.stamp.json`: the inputs that a step saw and the files that it made.

A step deletes and replaces only files that its stamp lists, and only if they are as it left them.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .errors import Error, NewerFormat
from .files import digest, move_aside, read_json, write_json


@dataclass(frozen=True)
class Stamp:
    path: Path
    files: dict[str, str] = field(default_factory=dict)  # each with its digest, or "" if that is not known
    coming: dict[str, str] = field(default_factory=dict)  # the files being moved into place
    inputs: dict[str, str] | None = None  # None unless the step has finished
    source: dict[str, str] = field(default_factory=dict)
    place: str = ""  # a fingerprint of where the directory was
    seconds: float = 0.0
    version: int | None = None

    @classmethod
    def read(cls, path: Path) -> "Stamp":
        if not path.exists():
            return cls(path)
        try:
            saved = read_json(path, "stamp", files=dict)
        except NewerFormat:
            raise
        except Error:
            raise Error(f"{path} is damaged; restore it, or move {path.parent} away to have it made again") from None
        inputs = saved.get("inputs") if isinstance(saved.get("inputs"), dict) else None
        if saved["version"] == 1 and inputs and path.name.startswith(("prepare.", "features_")):
            saved["place"] = inputs.pop("place", "")  # it counted as an input then
        known = {name: saved[name] for name in ("files", "coming", "source", "place", "seconds") if name in saved}
        return cls(path, inputs=inputs, version=saved["version"], **known)

    def write(self) -> None:
        write_json(
            self.path, "stamp", {name: value for name, value in asdict(self).items() if name not in ("path", "version")}
        )

    @property
    def names(self) -> set[str]:
        return {*self.files, *self.coming}

    def is_as_written(self, name: str) -> bool:
        path = self.path.parent / name
        return path.is_file() and digest(path) in (self.files.get(name), self.coming.get(name))

    def discard(self, keeping: Collection[str] = ()) -> None:
        """Remove the step's files. Any that has been changed since is set aside."""
        replace(self, inputs=None).write()  # no longer current, but still ours if we die halfway
        home = self.path.parent
        # A stamp may come with a stranger's directory, and so may name anything.
        inside = [name for name in sorted(self.names) if (home / name).parent.resolve().is_relative_to(home.resolve())]
        going = [name for name in inside if name not in keeping and (home / name).is_file()]
        move_aside(home, [name for name in going if not self.is_as_written(name)], "was edited or damaged")
        for name in going:
            (home / name).unlink(missing_ok=True)
        Stamp(
            self.path, files={name: made for name, made in (self.files | self.coming).items() if name in keeping}
        ).write()
