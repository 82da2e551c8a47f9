from pathlib import Path

from ..core.errors import Error, warn
from ..core.files import fingerprint
from ..kaldi.data import DataDir
from ..report.forms import FORMS
from ..report.outcome import Outcome, check_comparable
from ..report.scoring import Score, read_transcripts
from ..steps.score import conventions_for
from .common import Invocation, path


def main(invocation: Invocation) -> None:
    about = "Set finished decodings of one set side by side. Each is compared with the first, speaker by speaker."
    parser = invocation.parser(about, settings=False, resources=False)
    parser.add_argument("decodings", type=path, nargs="+", metavar="<decode-dir>")
    parser.add_argument("--format", choices=FORMS, default="text")
    args = parser.parse_args(invocation.arguments)
    outcomes = [Outcome.read(folder) for folder in args.decodings]
    for outcome in outcomes:
        if outcome.rate is None or not outcome.basis:
            cause = (
                "has no transcripts" if outcome.rate is None else "does not record its data; delete it and decode again"
            )
            raise Error(f"{outcome.dir} {cause}")
    check_comparable(outcomes)
    if len({outcome.chosen_here for outcome in outcomes}) > 1:
        tuned = next(outcome.dir for outcome in outcomes if outcome.chosen_here)
        raise Error(
            f"{tuned} had its weight chosen on this very set, and others did not; decode it with --weights-from"
        )
    print(FORMS[args.format](_rows(outcomes)))


def _data_of(outcomes: list[Outcome]) -> tuple[DataDir, Path]:
    """The data and a graph, from whichever decoding's are still as they were."""
    for outcome in outcomes:
        data = DataDir(outcome.locate(outcome.data))
        if data.has("text") and fingerprint(data.text) == outcome.basis["utterances or transcripts"]:
            return data, outcome.locate(outcome.graph)
    raise Error(f"{outcomes[0].locate(outcomes[0].data)} has gone or changed since it was decoded; decode it again")


def _rows(outcomes: list[Outcome]) -> list[list[str]]:
    from ..report.bootstrap import compare, speaker_counts
    from ..report.results import ROUNDING

    data, graph = _data_of(outcomes)
    convention = next(iter(conventions_for(data.path, graph).values()))
    scores = [Score.of(data.text, read_transcripts(outcome.dir / "hyp.txt"), convention) for outcome in outcomes]
    rates = [float(outcome.rate or 0) for outcome in outcomes]
    agree = all(abs(score.rate - rate) < ROUNDING for score, rate in zip(scores, rates, strict=True))
    if not agree:
        warn("there are no intervals, because counting the errors in hyp.txt does not give the recorded rates")
    counts = [speaker_counts(score, data.utt2spk) for score in scores]
    rows = [["Decoding", "Errors (%)", "Failed", "Points", "Relative", "95% interval", "Verdict"]]
    for number, outcome in enumerate(outcomes):
        cells = ["", "", "", "baseline"]
        if number and agree:
            cells = compare("", "", counts[number], counts[0]).cells()
        elif number:
            cells = [f"{rates[number] - rates[0]:+.2f}", "", "", ""]
        rows.append([f"{outcome.dir}{outcome.mark}", f"{rates[number]:.2f}", str(outcome.failed), *cells])
    return rows
