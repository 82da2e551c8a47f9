"""Decoding a data set with a GMM or a network, and scoring it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .config import Config
from .description import DESCRIPTION
from .errors import Error, tolerate, warn
from .files import digest, digests, read_json, require, write_json, write_lines, write_table
from .hybrid import Hybrid, shard_archives
from .kaldi import models, search
from .kaldi.data import DataDir, shards
from .kaldi.features import Features, Pipeline
from .kaldi.jobs import plain_paths, run, sh
from .kaldi.lang import silent_words
from .scoring import Convention, Score, best_setting, conventions, rates, weight_of
from .stamps import Step, Work

SCORE = "score.json"
UTTERANCES_PER_JOB = 50


@dataclass(frozen=True)
class Decoding:
    graph: Path
    data: Path
    model: Path
    target: Path
    config: Config
    transform_dir: Path | None = None
    best_path: bool = False  # one search per language-model weight, and no lattices
    weights_from: Path | None = None  # the decoding of dev whose best weight applies here
    fixed_weight: float | None = None
    score_script: Path = field(default_factory=lambda: Path("local/score.sh").absolute())

    def step(self) -> Step:
        if self.best_path:
            return Step("decode", self.target, self._inputs, self._search)
        return Step("decode", self.target, self._inputs, self._make_lattices, self._score_lattices)

    def _is_network(self) -> bool:
        return (self.model / DESCRIPTION).exists() or not models.is_gmm(self.model)

    def _features(self) -> Features:
        if self._is_network():
            return Hybrid(self.model).features(self.data, self.transform_dir)
        return Features(DataDir(self.data), Pipeline.of_gmm(self.model), self.transform_dir)

    def _setting(self) -> str | None:
        """The weight to report, if it is not to be chosen on this data."""
        if self.weights_from and not best_setting(self.weights_from):
            raise Error(f"{self.weights_from} has no scores to choose a weight from; decode dev into it first")
        if self.weights_from:
            return best_setting(self.weights_from)
        if self.fixed_weight or not DataDir(self.data).has("text"):
            return f"{self.fixed_weight or 1 / self.config.decode.acoustic_scale:g}"
        return None

    def _convention(self) -> Convention:
        """For our own scoring: the recipe's on its own data, and elsewhere all but silence."""
        prepared = list(conventions(self.data.absolute().parent).values())
        return prepared[0] if prepared else Convention.ignoring(silent_words(self.graph))

    def _inputs(self) -> dict[str, object]:
        require(self.graph, "a decoding graph directory", "HCLG.fst", "words.txt")
        features = self._features()
        uses_script = not self.best_path and self.score_script.exists()
        return {
            "model": Hybrid(self.model).inputs() if self._is_network() else digests(self.model, "final.mdl"),
            "graph": digests(self.graph, "HCLG.fst", "words.txt"),
            "features": features.inputs(),
            "text": features.data.has("text") and features.data.text,
            "settings": asdict(self.config.best_path if self.best_path else self.config.decode),
            "weight": self._setting(),
            "scoring": digest(self.score_script) if uses_script else asdict(self._convention()),
        }

    def _sources(self, work: Work) -> tuple[list[Sequence[str]], Iterator[search.Source]]:
        models.check_graph(work, self.graph, self.model)
        features = self._features()
        parts = shards(list(features.data.utt2spk), UTTERANCES_PER_JOB)
        if self._is_network():
            archives = shard_archives(work, Hybrid(self.model).outputs(work, features), parts)
            return parts, (search.Source(archive) for archive in archives)
        features.check(work)
        folder, commands = work.folder(), features.commands(work, parts)
        return parts, (search.Source(folder / f"{i}.ark", command) for i, command in enumerate(commands))

    def _search(self, work: Work) -> None:
        parts, sources = self._sources(work)
        setting = self._setting()
        weights = [weight_of(setting)] if setting else self.config.best_path.lm_weights
        beam = self.config.best_path.beam
        tables = search.best_paths(work, self.graph, self.model, sources, len(parts), weights, beam)
        paths = {weight: search.hypotheses(self.graph, tables[weight]) for weight in weights}
        self._check_decoded(set.intersection(*(set(found) for found in paths.values())))
        self._write_scores(work.out, paths)
        setting = self._conclude(work.out, setting and f"{weights[0]:g}")
        self._write_hypotheses(work.out, next(found for weight, found in paths.items() if f"{weight:g}" == setting))

    def _make_lattices(self, work: Work) -> None:
        parts, sources = self._sources(work)
        self._check_decoded(search.lattices(work, self.graph, self.model, sources, parts, self.config.decode))
        write_lines(work.out / "num_jobs", [len(parts)])

    def _score_lattices(self, work: Work) -> None:
        """In their final place, because scoring scripts look for ../final.mdl."""
        settings, setting = self.config.decode, self._setting()
        for path in self.target.glob("wer_*"):  # left by a killed run, or by hand for the lattices just replaced
            path.unlink()
        weights = [*range(settings.min_lmwt, settings.max_lmwt + 1)] if DataDir(self.data).has("text") else []
        if weights and self.score_script.exists():
            self._run_score_script(work)
            if not rates(self.target):
                warn(f"{self.score_script} left no complete wer_* files, so the rates shown are from our own scoring")
        if weights and not rates(self.target):
            self._write_scores(self.target, search.rescore(work, self.graph, self.target, weights))
        weight = weight_of(self._conclude(self.target, setting))
        self._write_hypotheses(self.target, search.rescore(work, self.graph, self.target, [weight])[weight])

    def _run_score_script(self, work: Work) -> None:
        if not os.access(self.score_script, os.X_OK):
            raise Error(f"{self.score_script} is not executable; chmod +x it")
        options = ["--min-lmwt", self.config.decode.min_lmwt, "--max-lmwt", self.config.decode.max_lmwt]
        options += ["--cmd", work.resources.cmd] if work.resources.cmd else []
        with plain_paths(self.data, self.graph, self.target) as names:
            run(work, "score", sh("{} {} {}", self.score_script, options, names))

    def _check_decoded(self, decoded: set[str]) -> None:
        everyone = DataDir(self.data).utt2spk
        lost = [key for key in everyone if key not in decoded]
        fault, remedy = f"of {self.data} could not be decoded", f"See the logs in {self.target / 'log'}"
        tolerate(lost, len(everyone), fault, "they are scored as deletions", remedy, share=0.5)

    def _write_scores(self, folder: Path, paths: dict[float, search.Hypotheses]) -> None:
        data, convention = DataDir(self.data), self._convention()
        for weight, hypotheses in paths.items() if data.has("text") else ():
            Score.of(data.text, hypotheses, convention).write(folder / f"wer_{weight:g}")

    def _write_hypotheses(self, folder: Path, hypotheses: search.Hypotheses) -> None:
        write_table(folder / "hyp.txt", {key: " ".join(hypotheses.get(key, ())) for key in DataDir(self.data).utt2spk})

    def _conclude(self, folder: Path, given: str | None) -> str:
        found = rates(folder)
        setting = nearest_setting(found, given) if given and found else given or best_setting(folder)
        assert setting
        write_json(folder / SCORE, {"setting": setting, "rate": found.get(setting), "chosen_here": not given})
        return setting


def nearest_setting(found: dict[str, float], wanted: str) -> str:
    """A script may score other weights than we ask for, or add an insertion penalty to their names."""
    return wanted if wanted in found else min(found, key=lambda s: (abs(weight_of(s) - weight_of(wanted)), s))


def summary(folder: Path) -> str:
    score = read_json(folder / SCORE)
    if score["rate"] is None:
        return f"{folder}: no transcripts to score against; the hypotheses are in hyp.txt"
    how = ", the best on this set" if score["chosen_here"] else ""
    return f"{folder}: {score['rate']:.2f}% errors at language-model weight {score['setting']}{how}"
