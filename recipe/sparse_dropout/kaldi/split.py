"""A held-out set for a setup that has none."""

import random
from pathlib import Path

from ..files import write_lines, write_table
from ..stamps import Step, Work
from . import mfcc
from .data import DataDir, write_speakers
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
            keys, out = [key for key in source.utt2spk if (group[key] in held) == is_held], work.out / name
            write_speakers(out, {key: source.utt2spk[key] for key in keys})
            write_table(out / "feats.scp", {key: source.feats[key] for key in keys})
            write_table(out / "text", {key: " ".join(source.text[key]) for key in keys})
            if source.has("cmvn.scp"):
                write_table(out / "cmvn.scp", source.scp("cmvn.scp"))
            if conf := mfcc.conf_of(source):
                write_lines(out / "conf/mfcc.conf", read_options(conf))

    return Step("split", target, inputs, make)
