"""Decoding a data set with a GMM or a network: to best paths, which are scored here, or to lattices."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from ..core.code import Code
from ..core.config import Config
from ..core.errors import Error, tolerate
from ..core.files import digests, require, write_lines
from ..core.step import Step, Work
from ..kaldi import models
from ..kaldi.data import DataDir, shards
from ..kaldi.features import Features, Pipeline
from ..kaldi.frontend import FrontEnd
from ..kaldi.search import Graph, Hypotheses, Parts, Search, gmm_sources
from ..report.scoring import Score, best_of, weight_of
from .encode import Encoded
from .hybrid import Hybrid, hybrid_in
from .score import FAILED, Scored, Scoring

UTTERANCES_PER_JOB = 50
PILOT_UTTERANCES = 40  # the whole grid of weights is tried on these, and only its best part on the rest
WEIGHT_STEP, WEIGHT_RANGE = 1.25, (0.1, 100)  # for the search beyond the grid


@dataclass(frozen=True, kw_only=True)
class Decoding(Step):
    """What both kinds share."""

    graph: Path
    data: Path
    model: Path
    config: Config
    code: Sequence[Code] = ()
    transforms: Path | None = None

    kind = "decode"

    def _hybrid(self, device: str = "auto") -> Hybrid | None:
        return hybrid_in(self.model, self.code, self.config.precision, device)

    def _gmm_features(self) -> Features:
        return Features(DataDir(self.data), Pipeline.of_gmm(self.model), self.transforms)

    def _network_features(self, hybrid: Hybrid) -> Features | Encoded:
        is_at_home = self.dir.resolve().parent == self.model.resolve()  # otherwise we may not write beside the model
        return hybrid.features(DataDir(self.data), self.transforms, self.model.resolve().parent if is_at_home else None)

    def inputs(self) -> dict[str, object]:
        require(self.graph, "a decoding graph directory", "HCLG.fst", "words.txt")
        inputs: dict[str, object] = {"graph": digests(self.graph, "HCLG.fst", "words.txt")}
        if hybrid := self._hybrid():
            inputs |= {"model": hybrid.inputs(), **self.config.inputs("precision")}
            return inputs | {"features": self._network_features(hybrid).inputs()}
        return inputs | {"model": digests(self.model, "final.mdl"), "features": self._gmm_features().inputs()}

    def _search(self, work: Work) -> tuple[Search, Parts]:
        models.check_graph(work, self.graph, self.model)
        if hybrid := self._hybrid(work.resources.device):
            hybrid.check(work, read := self._network_features(hybrid))
            sources = partial(hybrid.sources, work, read)
        else:
            (features := self._gmm_features()).check(work)
            ours, theirs = FrontEnd.recorded_in(self.model), FrontEnd.of(features.data)
            if ours and theirs and (differences := theirs.differences(ours)):
                raise Error(f"{self.data} has other features than {self.model}: {differences}; make them alike")
            sources = partial(gmm_sources, work, features)
        parts = shards(list(DataDir(self.data).utt2spk), UTTERANCES_PER_JOB)
        return Search(work, self.graph, self.model / "final.mdl", sources), parts

    def _tolerate(self, failed: list[str]) -> None:
        fault, remedy = f"of {self.data} could not be decoded", f"See the logs in {self.dir / 'log'}"
        tolerate(failed, len(DataDir(self.data).utt2spk), fault, "they are scored as deletions", remedy, share=0.5)


@dataclass(frozen=True, kw_only=True)
class LatticeDecoding(Decoding):
    def inputs(self) -> dict[str, object]:
        search = {name: value for name, value in asdict(self.config.decode).items() if "lmwt" not in name}
        return super().inputs() | {"settings": search}

    def make(self, work: Work) -> None:
        search, parts = self._search(work)
        self._tolerate(failed := search.lattices(parts, self.config.decode))
        write_lines(work.out / FAILED, failed)


@dataclass(frozen=True, kw_only=True)
class BestPathDecoding(Decoding, Scored):
    def inputs(self) -> dict[str, object]:
        settings = {"settings": asdict(self.config.best_path), "scoring": self.convention().to_json()}
        return super().inputs() | self.scored_inputs() | settings

    def make(self, work: Work) -> None:
        (search, parts), given = self._search(work), self.given_setting()
        found: dict[str, Hypotheses] = {}
        rates: dict[str, float] = {}
        grid = sorted({float(f"{weight:g}") for weight in self.config.best_path.lm_weights})  # as files are named
        weights = [weight_of(given)] if given else self._promising(search, grid)
        while weights:
            found |= self._hypotheses(search, parts, weights)
            rates = self.score_ourselves(work.out, found)
            weights = _further_weight(rates, grid)
        setting = f"{weight_of(given):g}" if given else best_of(rates)
        self._tolerate(failed := [key for key in DataDir(self.data).utt2spk if key not in found[setting]])
        self.conclude(work.out, setting, rates, found[setting], len(failed))

    def _hypotheses(self, search: Search, parts: Parts, weights: Sequence[float]) -> dict[str, Hypotheses]:
        graph, found = Graph(self.graph), search.best_paths(parts, weights, self.config.best_path.beam)
        return {f"{w:g}": {key: graph.spell(path.word_ids) for key, path in found[w].items()} for w in weights}

    def _promising(self, search: Search, grid: list[float]) -> list[float]:
        """The weight that is best on a sample of the utterances, and its two neighbours."""
        text = DataDir(self.data).text
        if len(grid) <= 3 or len(text) < 3 * PILOT_UTTERANCES:
            return grid
        sample = {key: text[key] for key in sorted(random.Random(0).sample(list(text), PILOT_UTTERANCES))}
        found = self._hypotheses(search, shards(list(sample), UTTERANCES_PER_JOB), grid)
        rates = [Score.of(sample, hypotheses, self.convention()).rate for hypotheses in found.values()]
        best = rates.index(min(rates))
        return grid[max(0, best - 1) : best + 2]


def _further_weight(rates: dict[str, float], grid: list[float]) -> list[float]:
    """One more to try, if the best so far lies at an end: the grid's next, or one beyond it. One alone is as meant."""
    best = [weight_of(setting) for setting, rate in rates.items() if rate == min(rates.values())]
    tried = [weight_of(setting) for setting in rates]
    if len(tried) < 2:
        return []
    low, high = min(tried), max(tried)
    above, below = [w for w in grid if w > high], [w for w in grid if w < low]
    if high in best and above:
        return above[:1]
    if low in best and below:
        return below[-1:]
    if best not in ([low], [high]):  # a tie is no reason to leave the grid
        return []
    further = float(f"{high * WEIGHT_STEP if best == [high] else low / WEIGHT_STEP:.2g}")
    return [further] if WEIGHT_RANGE[0] <= further <= WEIGHT_RANGE[1] else []


def decoding_steps(
    *, best_path: bool, script: Path | None = None, weights_from: Path | None = None,
    fixed_weight: float | None = None, code: Sequence[Code] = (), transforms: Path | None = None,
    dir: Path, graph: Path, data: Path, model: Path, config: Config,
) -> list[Step]:  # fmt: skip
    """Decode and score. Lattices are scored in a step of their own, so that new scoring needs no new search."""
    place: dict = {"dir": dir, "graph": graph, "data": data, "model": model, "config": config}
    weights: dict = {"weights_from": weights_from, "fixed_weight": fixed_weight}
    if best_path:
        return [BestPathDecoding(code=code, transforms=transforms, **place, **weights)]
    return [LatticeDecoding(code=code, transforms=transforms, **place), Scoring(script=script, **place, **weights)]
