"""What the recogniser finds: words and phones with their times."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Span:
    """A word or a phone. Times are in seconds."""

    text: str
    start: float = 0.0
    end: float = 0.0


@dataclass(frozen=True)
class Transcript:
    words: list[Span]

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass(frozen=True)
class Alignment(Transcript):
    phones: list[Span] = field(default_factory=list)  # end to end, silences included
    unknown: list[str] = field(default_factory=list)  # words with no pronunciation, which were aligned as noise
    doubtful: bool = False  # the network hears something else: the transcript may be of another recording

    def write_textgrid(self, path: Path) -> None:
        from praatio import textgrid

        grid = textgrid.Textgrid()
        for name, spans in ("words", self.words), ("phones", self.phones):
            intervals = [(span.start, span.end, span.text) for span in spans]
            grid.addTier(textgrid.IntervalTier(name, intervals, 0, self.phones[-1].end))
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def ctm(key: str, spans: list[Span], digits: int = 2) -> list[str]:
    rounded = ((round(span.start, digits), round(span.end, digits), span.text) for span in spans)
    return [f"{key} 1 {start:.{digits}f} {end - start:.{digits}f} {text}" for start, end, text in rounded]
