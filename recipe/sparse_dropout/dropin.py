"""The whole DNN stage on someone's Kaldi setup: it reads their directories, and writes only beside the model's."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .config import Config
from .decoding import Decoding, nearest_setting
from .errors import Error
from .files import require, write_lines, write_table
from .kaldi import align, mfcc, models
from .kaldi.data import DataDir, write_speakers
from .kaldi.features import Features, Pipeline
from .kaldi.options import read_options
from .scoring import best_setting, rates
from .stamps import Resources, Step, Work, temporary_work
from .tables import aligned
from .training import Finetuning, check_size, pretraining_step

HELD_OUT_SHARE = 0.1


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

    def beside_model(self, suffix: str) -> Path:
        return Path(f"{self.model}_{suffix}")

    def network_data(self, data: Path) -> Path:
        return self.raw_feats / data.name if self.raw_feats else data

    def their_decodings(self, data: Path) -> list[Path]:
        """Named for the graph, as in graph_tg and decode_tg_dev; a lone test set is often just `decode`."""
        tag = self.graph.name.removeprefix("graph") if self.graph.name.startswith("graph") else ""
        names = [f"decode{tag}_{data.name}", f"decode_{data.name}{tag}", *[f"decode{tag}"] * (data.name == "test")]
        return [self.gmm / name for name in names]

    def transforms(self, data: Path, *more: Path) -> Path | None:
        if not Pipeline.of_gmm(self.gmm).fmllr:
            return None
        places = [*self.their_decodings(data), *more]
        if found := next((place for place in places if (place / "trans.1").exists()), None):
            return found
        raise Error(
            f"{self.gmm} is an fMLLR system, and {places[0]} has no transforms for {data}; "
            "run steps/decode_fmllr.sh for it first, or steps/align_fmllr.sh for training data"
        )


def find_graph(gmm: Path) -> Path:
    graphs = sorted(path.parent for path in gmm.glob("graph*/HCLG.fst"))
    if gmm / "graph" in graphs or len(graphs) == 1:
        return graphs[0]
    found = f"several graphs ({', '.join(graph.name for graph in graphs)})" if graphs else "no graph"
    raise Error(f"{gmm} has {found}; name one with --graph (utils/mkgraph.sh makes them)")


def _split_step(data: Path, target: Path) -> Step:
    """Hold out whole speakers, where there are enough."""

    def inputs() -> dict[str, object]:
        source = DataDir(data)
        return {"features": source.feature_inputs(), "place": source.feats, "text": source.text}

    def make(work: Work) -> None:
        source = DataDir(data)
        group = source.utt2spk if len(set(source.utt2spk.values())) >= 5 else {key: key for key in source.utt2spk}
        groups = sorted(set(group.values()))
        held = set(random.Random(0).sample(groups, max(1, round(HELD_OUT_SHARE * len(groups)))))
        for name, is_held in ("train", False), ("cv", True):
            keys, out = [key for key in source.utt2spk if (group[key] in held) == is_held], work.out / name
            write_speakers(out, {key: source.utt2spk[key] for key in keys})
            write_table(out / "feats.scp", {key: source.feats[key] for key in keys})
            write_table(out / "text", {key: " ".join(source.text[key]) for key in keys})
            if source.has("cmvn.scp"):
                write_table(out / "cmvn.scp", source.scp("cmvn.scp"))
            if conf := mfcc.conf_of(source):
                write_lines(out / "conf/mfcc.conf", read_options(conf))

    return Step("split", target, inputs, make)


def _training_steps(setup: Setup) -> list[Step]:
    steps = []

    def alignments(data: Path, given: Path | None, suffix: str, *other_names: str) -> Path:
        theirs = (Path(f"{setup.gmm}_{name}") for name in (suffix, *other_names))
        if found := given or next((path for path in theirs if (path / "ali.1.gz").exists()), None):
            align.alignment_inputs(found)
            models.check_same_tree(found, setup.gmm)
            return found
        transforms = setup.transforms(data, *[setup.gmm] * (data == setup.train))
        steps.append(align.alignment_step(data, setup.lang, setup.gmm, setup.beside_model(suffix), transforms))
        return setup.beside_model(suffix)

    train = setup.network_data(setup.train)
    ali = ali_cv = alignments(setup.train, setup.ali, "ali", f"ali_{setup.train.name}")
    if setup.dev:
        cv, ali_cv = setup.network_data(setup.dev), alignments(setup.dev, setup.ali_dev, f"ali_{setup.dev.name}")
    else:
        steps.append(_split_step(train, setup.beside_model("split")))
        train, cv = steps[-1].dir / "train", steps[-1].dir / "cv"
    dbn = setup.beside_model("dbn") if setup.config.pretrain.enabled else None
    if dbn:
        steps.append(pretraining_step(train, dbn, setup.config, None if setup.raw_feats else ali))
    finetuning = Finetuning(train, cv, setup.lang, ali, ali_cv, setup.model, setup.config, dbn, bool(setup.raw_feats))
    return [*steps, finetuning.step()]


def _decodings(setup: Setup) -> dict[str, list[Decoding | Path]]:
    """For the GMM and the network, each set's decoding: ours to make, or theirs if they have scored them all."""
    sets = [*filter(None, [setup.dev]), *setup.tests]
    made = (setup.gmm / "final.mdl").stat().st_mtime
    theirs = [
        next(
            (
                p
                for p in setup.their_decodings(data)
                if rates(p) and max(map(os.path.getmtime, p.glob("wer_*"))) >= made
            ),
            None,
        )
        for data in sets
    ]

    def ours(model: Path, home: Path, data: Path) -> Decoding:
        extra = [setup.ali_dev or Path(f"{setup.gmm}_ali_{data.name}")] * (data == setup.dev)
        as_gmm = model == setup.gmm or not setup.raw_feats
        source, transforms = (data, setup.transforms(data, *extra)) if as_gmm else (setup.network_data(data), None)
        decoding = Decoding(setup.graph, source, model, home / f"decode_{data.name}", setup.config, transforms)
        if not setup.dev:  # a weight chosen on test would flatter the result
            return replace(decoding, fixed_weight=round(1 / setup.config.decode.acoustic_scale))
        return replace(decoding, weights_from=None if data == setup.dev else home / f"decode_{setup.dev.name}")

    return {
        str(setup.gmm): [*filter(None, theirs)]
        if all(theirs)
        else [ours(setup.gmm, setup.beside_model("gmm"), d) for d in sets],
        str(setup.model): [ours(setup.model, setup.model, data) for data in sets],
    }


def run(setup: Setup, resources: Resources) -> str:
    """Returns the table."""
    sets = [*filter(None, [setup.dev]), *setup.tests]
    if len({data.name for data in sets}) != len(sets) or not sets:
        raise Error("name the sets to decode with --dev and --test; their directories need different names")
    require(setup.gmm, "a GMM directory", "final.mdl", "tree")
    training, decodings = _training_steps(setup), _decodings(setup)
    ours = [each for row in decodings.values() for each in row if isinstance(each, Decoding)]
    steps = [*training, *(decoding.step() for decoding in ours)]

    # Whatever can be wrong should be found now, not after training.
    for step in steps:
        step.check_ownership()
    align.lang_inputs(setup.lang)
    with temporary_work(resources) as work:
        models.check_graph(work, setup.graph, setup.gmm)
        check_size(setup.config, resources.device, pdfs=models.info(work, setup.gmm)["pdfs"])
        for decoding in ours:
            as_is = setup.raw_feats and decoding.model == setup.model
            features = Features(
                DataDir(decoding.data), Pipeline() if as_is else Pipeline.of_gmm(setup.gmm), decoding.transform_dir
            )
            if not any(features.data.text.values()):
                raise Error(f"{decoding.data / 'text'} has no words to score against; decode it with decode.py")
            features.check(work)
    for step in steps:
        step.run(resources)

    rows = [["", *(data.name for data in sets), "weight"]]
    for name, row in decodings.items():
        folders = [each.target if isinstance(each, Decoding) else each for each in row]
        setting = (setup.dev and best_setting(folders[0])) or f"{1 / setup.config.decode.acoustic_scale:.0f}"
        setting = nearest_setting(rates(folders[0]), setting)
        rows.append([name, *(f"{rates(f)[nearest_setting(rates(f), setting)]:.2f}" for f in folders), setting])
    how = f"chosen on {setup.dev.name}" if setup.dev else "fixed, as there is no dev set to choose it on"
    return f"Error rates (%). The language-model weight is {how}.\n\n{aligned(rows)}"
