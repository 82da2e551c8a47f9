"""A GMM-HMM, its decoding graph, and its fMLLR transforms for untranscribed speech."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..core.config import Gmm, stamped
from ..core.files import digests, require
from ..core.step import Step, Work
from ..kaldi import align, fmllr, models
from ..kaldi.data import DataDir
from ..kaldi.features import Features, Pipeline
from ..kaldi.frontend import FrontEnd
from ..kaldi.gmm import Monophones
from ..kaldi.graph import make_graph
from ..kaldi.tied import LdaMllt, SpeakerAdapted, Triphones

TIED = {"tri": Triphones, "lda": LdaMllt, "sat": SpeakerAdapted}
SYSTEMS = "mono", *TIED  # each starts from the one before it


@dataclass(frozen=True, kw_only=True)
class GmmMaking(Step):
    data: Path
    lang: Path
    settings: Gmm  # its `system` is this step's
    earlier: Path | None = None

    kind = "monophone"  # whatever the system, so that changing it replaces this step's own files

    @property
    def title(self) -> str:
        return f"{self.settings.system} GMM" if self.earlier else self.name

    def _features(self) -> Features:
        if self.earlier and self.settings.system == "sat":
            return Features(DataDir(self.data), Pipeline.of_gmm(self.earlier))
        return Features(DataDir(self.data), Pipeline(cmvn=(), deltas=()))

    def inputs(self) -> dict[str, object]:
        features, given = self._features(), self.settings
        inputs = {"features": features.inputs(), "text": features.data.text, "lang": align.lang_inputs(self.lang)}
        if not self.earlier:
            return inputs | stamped(Gmm(gaussians=given.gaussians, passes=given.passes))
        return inputs | {
            "earlier GMM": digests(self.earlier, "final.mdl", "ali.1.gz"),
            "questions": digests(self.lang, "phones/roots.int", "phones/extra_questions.int"),
            "settings": replace(given, gaussians=0, passes=0),
        }

    def make(self, work: Work) -> None:
        if self.earlier:
            TIED[self.settings.system](work, self._features(), self.lang, self.settings, self.earlier).train()
        else:
            Monophones(work, self._features(), self.lang, self.settings).train()
        if front_end := FrontEnd.of(DataDir(self.data)):  # so that it can transcribe and align audio
            front_end.record_in(work.out)


@dataclass(frozen=True, kw_only=True)
class GraphMaking(Step):
    lang: Path
    gmm: Path

    kind = "graph"

    def inputs(self) -> dict[str, object]:
        require(self.lang, "a lang directory with a grammar", "L_disambig.fst", "G.fst")
        lang = digests(self.lang, "L_disambig.fst", "G.fst", "words.txt")
        return {"lang": lang, "model": digests(self.gmm, "final.mdl")}

    def make(self, work: Work) -> None:
        make_graph(work, self.lang, self.gmm, work.out)


@dataclass(frozen=True, kw_only=True)
class Adaptation(Step):
    """Transforms from the GMM's own output. The transcripts of dev and test must have no part in them."""

    data: Path
    gmm: Path
    graph: Path

    kind = "adapt"

    def _features(self) -> Features:
        return fmllr.unadapted(Features(DataDir(self.data), Pipeline.of_gmm(self.gmm)))

    def inputs(self) -> dict[str, object]:
        return {
            "features": self._features().inputs(),
            "model": digests(self.gmm, "final.mdl", "final.alimdl"),
            "graph": digests(self.graph, "HCLG.fst"),
        }

    def make(self, work: Work) -> None:
        models.check_graph(work, self.graph, self.gmm)
        fmllr.save_transforms(fmllr.adapt_to_own_output(work, self._features(), self.gmm, self.graph), work.out)
