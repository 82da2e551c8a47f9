"""Decoding a data set with a GMM or a network: to best paths, which are scored here, or to lattices."""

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
from ..nnet.info import INFO
from ..report.scoring import best_of, weight_of
from .encode import Encoded
from .hybrid import Hybrid
from .score import FAILED, Scored, Scoring

UTTERANCES_PER_JOB = 50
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
        if not (self.model / INFO).exists() and models.is_gmm(self.model):
            return None
        return Hybrid(self.model, self.code, self.config.precision, device)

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
        (search, parts), graph, given = self._search(work), Graph(self.graph), self.given_setting()
        found: dict[str, Hypotheses] = {}
        rates: dict[str, float] = {}
        weights = [weight_of(given)] if given else list(self.config.best_path.lm_weights)
        while weights:
            for weight, paths in search.best_paths(parts, weights, self.config.best_path.beam).items():
                found[f"{weight:g}"] = {key: graph.spell(path.word_ids) for key, path in paths.items()}
            rates = self.score_ourselves(work.out, found)
            weights = _beyond_the_grid(rates)
        setting = f"{weight_of(given):g}" if given else best_of(rates)
        self._tolerate(failed := [key for key in DataDir(self.data).utt2spk if key not in found[setting]])
        self.conclude(work.out, setting, rates, found[setting], len(failed))


def _beyond_the_grid(rates: dict[str, float]) -> list[float]:
    """One more weight to try, if the best so far lies at an end. A single weight is taken as meant."""
    grid = sorted(rates, key=weight_of)
    for end, factor in (grid[-1:], WEIGHT_STEP), (grid[:1], 1 / WEIGHT_STEP):
        if len(grid) > 1 and all(rates[end[0]] < rates[other] for other in grid if other != end[0]):
            further = float(f"{weight_of(end[0]) * factor:.2g}")
            return [further] if WEIGHT_RANGE[0] <= further <= WEIGHT_RANGE[1] else []
    return []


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
