"""A held-out set for a setup that has none."""

import random
from pathlib import Path

from ..files import write_lines
from ..stamps import Step, Work
from . import mfcc
from .data import DataDir
from .options import read_options

HELD_OUT_SHARE = 0.1


def split_step(data: Path, target: Path) -> Step:
    """target/train and target/cv. Holds out whole speakers, where there are enough."""

    def inputs() -> dict[str, object]:
        source = DataDir(data)
        return {"features": source.feature_inputs(), "place": source.feats, "text": source.text}

    def make(work: Work) -> None:
        source = DataDir(data)
        group = source.utt2spk if len(set(source.utt2spk.values())) >= 5 else {key: key for key in source.utt2spk}
        groups = sorted(set(group.values()))
        held = set(random.Random(0).sample(groups, max(1, round(HELD_OUT_SHARE * len(groups)))))
        for name, is_held in ("train", False), ("cv", True):
            source.write_subset(work.out / name, [key for key in source.utt2spk if (group[key] in held) == is_held])
            if conf := mfcc.conf_of(source):
                write_lines(work.out / name / "conf/mfcc.conf", read_options(conf))

    return Step("split", target, inputs, make)
