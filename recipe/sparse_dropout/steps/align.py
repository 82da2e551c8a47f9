"""A Kaldi alignment directory, from a GMM or a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..core.code import Code
from ..core.files import digests, read_table, write_lines
from ..core.step import Step, Work
from ..kaldi import align, fmllr
from ..kaldi.data import DataDir
from ..kaldi.features import PIPELINE_FILES, Features, Pipeline
from ..kaldi.jobs import run, sh
from ..kaldi.models import check_same_phones, copy_files
from ..kaldi.search import gmm_sources
from .hybrid import SAT_GMM, Hybrid, hybrid_in


@dataclass(frozen=True, kw_only=True)
class Alignment(Step):
    data: Path
    lang: Path
    model: Path
    transforms: Path | None = None  # if the model needs some and none are given, they are estimated
    code: Sequence[Code] = ()

    kind = "align"

    def _hybrid(self, device: str = "auto") -> Hybrid | None:
        return hybrid_in(self.model, self.code, device=device)

    def _pipeline(self) -> Pipeline:
        return hybrid.pipeline if (hybrid := self._hybrid()) else Pipeline.of_gmm(self.model)

    def _features(self) -> Features:
        features = Features(DataDir(self.data), self._pipeline(), self.transforms)
        return features if self.transforms else fmllr.unadapted(features)

    def inputs(self) -> dict[str, object]:
        source, lang = self._features(), align.lang_inputs(self.lang)
        model = hybrid.inputs() if (hybrid := self._hybrid()) else digests(self.model, "final.mdl", "tree")
        read = hybrid.features(source.data) if hybrid and hybrid.info.config.on_encoder else source
        return {"features": read.inputs(), "text": source.data.text, "lang": lang, "model": model}

    def make(self, work: Work) -> None:
        check_same_phones(self.lang, self.model)
        features, hybrid = self._features(), self._hybrid(work.resources.device)
        features.check(work)
        if self._pipeline().fmllr and not self.transforms:
            gmm = self.model / SAT_GMM if hybrid else self.model
            features = fmllr.adapt_to_transcripts(work, features, gmm, self.lang, self.lang)
        if hybrid:
            hybrid.check(work, read := hybrid.features(features.data, features.transform_dir))
            sources = partial(hybrid.sources, work, read)
        else:
            sources = partial(gmm_sources, work, features)
        table = align.align(work, self.model / "final.mdl", features.data, self.lang, sources)
        align.check_aligned(features.data, self.dir, set(read_table(table)))
        # One file: Kaldi's scripts pair ali.N.gz with their own split of the data, which is not ours.
        run(work, "gzip", sh("copy-int-vector ark:{} ark:- | gzip -n1 >{}", table, work.out / "ali.1.gz"))
        write_lines(work.out / "num_jobs", [1])
        names = "final.mdl", "final.alimdl", "final.occs", "tree", "phones.txt", *PIPELINE_FILES
        copy_files(self.model, work.out, *names)
        fmllr.save_transforms(features, work.out)
