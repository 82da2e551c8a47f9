"""A held-out set for a setup that has none."""

import random
from dataclasses import dataclass
from pathlib import Path

from ..core.files import digests
from ..core.step import Step, Work
from ..kaldi.data import DataDir
from ..kaldi.frontend import FrontEnd
from ..kaldi.wavs import Wavs

HELD_OUT_SHARE = 0.1
FEWEST_SPEAKERS = 5


@dataclass(frozen=True, kw_only=True)
class Split(Step):
    """Makes dir/train and dir/cv. Holds out whole speakers, where there are enough."""

    data: Path

    kind = "split"

    def inputs(self) -> dict[str, object]:
        source = DataDir(self.data)  # the lists that we write name its archives, so their place counts
        audio = {"audio": lists} if (lists := digests(self.data, "wav.scp", "segments")) else {}
        return {"features": source.feature_inputs(), "place": source.feats, "text": source.text, **audio}

    def make(self, work: Work) -> None:
        source = DataDir(self.data)
        by_speaker = len(set(source.utt2spk.values())) >= FEWEST_SPEAKERS
        group = source.utt2spk if by_speaker else {key: key for key in source.utt2spk}
        groups = sorted(set(group.values()))
        held = set(random.Random(0).sample(groups, max(1, round(HELD_OUT_SHARE * len(groups)))))
        for name, is_held in ("train", False), ("cv", True):
            keys = [key for key in source.utt2spk if (group[key] in held) == is_held]
            source.write_subset(work.out / name, keys)
            Wavs(source).write_subset_if_found(work.out / name, keys)
            if front_end := FrontEnd.of(source):
                front_end.record_in(work.out / name)
