"""What a model's decodings say about using it: the weight that was best on dev, and the graph and lang of that."""

import re
from pathlib import Path

from ..core.files import digest
from ..report.outcome import SCORE, Outcome


def tuned_on(model: Path, graph: Path | None) -> Outcome | None:
    """Of the decodings whose weight was chosen on their own data: one with this graph, and one of dev, if any."""
    outcomes = [Outcome.read(path.parent) for path in sorted(model.glob(f"*/{SCORE}"))]
    wanted = graph and (graph / "HCLG.fst").exists() and digest(graph / "HCLG.fst")

    def preference(outcome: Outcome) -> tuple[bool, bool, bool]:
        name = outcome.dir.name
        return outcome.graph_digest == wanted, bool(re.search("dev|val|cv", name)), name == "decode_dev"

    return max((each for each in outcomes if each.chosen_here and each.rate is not None), key=preference, default=None)


def find_graph(model: Path, tuned: Outcome | None) -> Path | None:
    places = [
        model / "graph",
        *([tuned.locate(tuned.graph)] if tuned and tuned.graph else []),
        model.parent / "gmm/graph",
    ]
    return next((place for place in places if (place / "HCLG.fst").exists()), None)


def find_lang(model: Path, tuned: Outcome | None) -> Path | None:
    beside_data = [tuned.locate(tuned.data).parent / "lang"] if tuned and tuned.data else []
    places = [model / "lang", *beside_data, model.absolute().parent.parent / "data/lang"]
    return next((place for place in places if (place / "L.fst").exists()), None)
