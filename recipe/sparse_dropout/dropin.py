"""The whole DNN stage on someone's Kaldi setup: it reads their directories, and writes only beside the model's."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .config import Config
from .decoding import Decoding, nearest_setting
from .errors import Error
from .files import read_text, require
from .finetuning import Finetuning
from .kaldi import align, models
from .kaldi.data import DataDir
from .kaldi.features import Features, Pipeline
from .kaldi.split import split_step
from .pretraining import pretraining_step
from .scoring import best_setting, rates
from .stamps import Resources, Step, temporary_work
from .tables import aligned
from .training import check_size


@dataclass(frozen=True)
class Setup:
    gmm: Path
    model: Path
    config: Config
    train: Path
    dev: Path | None
    tests: Sequence[Path]
    lang: Path
    graph: Path
    ali: Path | None = None
    ali_dev: Path | None = None
    raw_feats: Path | None = None  # holds the network's own versions of the data directories

    @property
    def sets(self) -> list[Path]:
        return [*filter(None, [self.dev]), *self.tests]

    @property
    def fixed_weight(self) -> int:
        """For want of a dev set: a weight chosen on test would flatter the result."""
        return max(1, round(1 / self.config.decode.acoustic_scale))

    def beside_model(self, suffix: str) -> Path:
        return Path(f"{self.model}_{suffix}")

    def network_data(self, data: Path) -> Path:
        return self.raw_feats / data.name if self.raw_feats else data

    def their_decodings(self, data: Path) -> list[Path]:
        """Named for the graph, as in graph_tg and decode_tg_dev; a lone test set is often just `decode`."""
        tag = self.graph.name.removeprefix("graph") if self.graph.name.startswith("graph") else ""
        names = [f"decode{tag}_{data.name}", f"decode_{data.name}{tag}", *[f"decode{tag}"] * (data.name == "test")]
        return [self.gmm / name for name in names]

    def transforms(self, data: Path) -> Path | None:
        """Never an alignment's for dev or test: those were estimated from the reference."""
        if not Pipeline.of_gmm(self.gmm).fmllr:
            return None
        places = [self.gmm] if data == self.train else self.their_decodings(data)
        if found := next((place for place in places if (place / "trans.1").exists()), None):
            return found
        raise Error(
            f"{self.gmm} is an fMLLR system, and {places[0]} has no transforms for {data}; "
            "run steps/decode_fmllr.sh for it first, or steps/align_fmllr.sh for training data"
        )


def find_graph(gmm: Path) -> Path:
    require(gmm, "a GMM directory", "final.mdl")
    graphs = sorted(path.parent for path in gmm.glob("graph*/HCLG.fst"))
    if gmm / "graph" in graphs or len(graphs) == 1:
        return graphs[0]
    found = f"several graphs ({', '.join(graph.name for graph in graphs)})" if graphs else "no graph"
    raise Error(f"{gmm} has {found}; name one with --graph (utils/mkgraph.sh makes them)")


def _training_steps(setup: Setup) -> list[Step]:
    steps = []

    def alignments(data: Path, given: Path | None, suffix: str, *other_names: str) -> Path:
        theirs = (Path(f"{setup.gmm}_{name}") for name in (suffix, *other_names))
        if found := given or next((path for path in theirs if (path / "ali.1.gz").exists()), None):
            align.alignment_inputs(found)
            models.check_same_tree(found, setup.gmm)
            return found
        transforms = setup.transforms(data)
        steps.append(align.alignment_step(data, setup.lang, setup.gmm, setup.beside_model(suffix), transforms))
        return setup.beside_model(suffix)

    train = setup.network_data(setup.train)
    ali = ali_cv = alignments(setup.train, setup.ali, "ali", f"ali_{setup.train.name}")
    if setup.dev:
        cv, ali_cv = setup.network_data(setup.dev), alignments(setup.dev, setup.ali_dev, f"ali_{setup.dev.name}")
    else:
        steps.append(split_step(train, setup.beside_model("split")))
        train, cv = steps[-1].dir / "train", steps[-1].dir / "cv"
    dbn = setup.beside_model("dbn") if setup.config.pretrain.enabled else None
    if dbn:
        steps.append(pretraining_step(train, dbn, setup.config, None if setup.raw_feats else ali))
    finetuning = Finetuning(train, cv, setup.lang, ali, ali_cv, setup.model, setup.config, dbn, bool(setup.raw_feats))
    return [*steps, finetuning.step()]


def _their_scores(setup: Setup, data: Path) -> Path | None:
    """Their decoding of `data`, if it is scored and no older than what it was made from."""
    newest = max(map(os.path.getmtime, (setup.gmm / "final.mdl", setup.graph / "HCLG.fst", data / "text")))
    for folder in setup.their_decodings(data):
        if setting := best_setting(folder):
            path = folder / f"wer_{setting}"
            scored = re.search(r"Scored (\d+) sentences", read_text(path))
            if path.stat().st_mtime >= newest and (not scored or int(scored[1]) == len(DataDir(data).text)):
                return folder
    return None


def _decodings(setup: Setup, model: Path, home: Path) -> list[Decoding]:
    as_is = setup.raw_feats and model == setup.model
    dev = home / f"decode_{setup.dev.name}" if setup.dev else None
    return [
        Decoding(
            setup.graph,
            setup.network_data(data) if as_is else data,
            model,
            home / f"decode_{data.name}",
            setup.config,
            transform_dir=None if as_is else setup.transforms(data),
            weights_from=None if data == setup.dev else dev,
            fixed_weight=None if dev else setup.fixed_weight,
        )
        for data in setup.sets
    ]


def _check(setup: Setup, resources: Resources) -> None:
    """What would stop the decoding should be found now, not after training."""
    require(setup.gmm, "a GMM directory", "final.mdl", "tree")
    if not setup.sets or len({data.name for data in setup.sets}) != len(setup.sets):
        raise Error("name the sets to decode with --dev and --test; their directories need different names")
    align.lang_inputs(setup.lang)
    pipeline = Pipeline.of_gmm(setup.gmm)
    with temporary_work(resources) as work:
        models.check_graph(work, setup.graph, setup.gmm)
        check_size(setup.config, resources.device, pdfs=models.info(work, setup.gmm)["pdfs"])
        for path in setup.sets:
            if not any((data := DataDir(path)).text.values()):
                raise Error(f"{path / 'text'} has no words to score against; decode it with decode.py")
            Features(data, pipeline, setup.transforms(path)).check(work)
            if setup.raw_feats:
                Features(DataDir(setup.network_data(path))).check(work)


def _table(setup: Setup, decoded: dict[Path, list[Path]]) -> str:
    rows = [["", *(data.name for data in setup.sets), "weight"]]
    for model, folders in decoded.items():
        found = [rates(folder) for folder in folders]
        setting = nearest_setting(found[0], (setup.dev and best_setting(folders[0])) or str(setup.fixed_weight))
        rows.append([str(model), *(f"{each[nearest_setting(each, setting)]:.2f}" for each in found), setting])
    how = f"chosen on {setup.dev.name}" if setup.dev else "fixed, as there is no dev set to choose it on"
    return f"Error rates (%). The language-model weight is {how}.\n\n{aligned(rows)}"


def run(setup: Setup, resources: Resources) -> str:
    """Returns the table."""
    _check(setup, resources)
    theirs = [folder for data in setup.sets if (folder := _their_scores(setup, data))]
    gmm = [] if len(theirs) == len(setup.sets) else _decodings(setup, setup.gmm, setup.beside_model("gmm"))
    network = _decodings(setup, setup.model, setup.model)
    steps = [*_training_steps(setup), *(decoding.step() for decoding in gmm + network)]
    for step in steps:
        step.check_ownership()
    for step in steps:
        step.run(resources)
    return _table(setup, {setup.gmm: [d.target for d in gmm] or theirs, setup.model: [d.target for d in network]})
