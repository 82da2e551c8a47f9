"""feats.scp and cmvn.scp for one of the recipe's data directories."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..core.files import digests, write_table
from ..core.progress import progress
from ..core.step import Step, Work
from ..corpora.record import CorpusRecord
from ..corpora.setup import imported_front_end
from ..kaldi.data import DataDir, shards, write_speakers
from ..kaldi.features import Features, cmvn_command
from ..kaldi.frontend import IMPORTED, FrontEnd, index, indexed
from ..kaldi.jobs import run
from ..kaldi.wavs import Wavs

UTTERANCES_PER_JOB = 100


@dataclass(frozen=True, kw_only=True)
class FeatureMaking(Step):
    """`dir` is data/, which holds the set."""

    set_name: str
    default: FrontEnd  # for a corpus that has no options of its own

    kind = "features"
    guest = True

    @property
    def name(self) -> str:
        return f"features_{self.set_name}"

    @property
    def _home(self) -> Path:
        return self.dir.resolve() / self.set_name

    def _front_end(self) -> FrontEnd:
        return imported_front_end(self._home) or self.default.for_rate(CorpusRecord.read(self.dir).rate)

    def inputs(self) -> dict[str, object]:
        data = DataDir(self._home)
        if data.has(IMPORTED):
            confs = digests(data.path, *(path.name for path in sorted(data.path.glob("imported*.conf"))))
            source: object = [data.scp(IMPORTED), data.contents(IMPORTED), confs]
        else:
            source = [Wavs(data).inputs(), self._front_end()]
        return {"audio or MFCC options": source, "speakers": data.utt2spk}

    def make(self, work: Work) -> None:
        data, out = DataDir(self._home), work.out / self.set_name
        (out / "data").mkdir(parents=True)
        if data.has(IMPORTED):
            feats, front_end = data.matched(IMPORTED, data.scp(IMPORTED)), imported_front_end(data.path)
        else:
            feats, front_end = self._compute(work, Wavs(data), out / "data"), self._front_end()
        if front_end:
            front_end.record_in(out)
        draft = work.folder()
        write_speakers(draft, data.utt2spk)
        write_table(draft / "feats.scp", feats)
        usable = {key: feats[key] for key, _ in Features(DataDir(draft, shown=data.path)).read(work)}
        run(work, f"cmvn_{self.set_name}", f"{cmvn_command(draft, usable)} | {indexed(out / 'data', 'cmvn')}")
        for file, table in ("feats.scp", feats), ("cmvn.scp", index(out / "data", ["cmvn"])):
            write_table(out / file, {key: entry.replace(str(out), str(data.path), 1) for key, entry in table.items()})

    def _compute(self, work: Work, wavs: Wavs, target: Path) -> dict[str, str]:
        front_end, parts = self._front_end(), shards(list(wavs.segments), UTTERANCES_PER_JOB)

        def job(number: int) -> dict[str, str]:
            audio = wavs.read(work, parts[number], front_end.rate, front_end.channel)
            return front_end.compute(work, audio, target, f"{front_end.kind}.{number}")

        feats: dict[str, str] = {}
        with ThreadPoolExecutor(work.resources.nj) as pool, progress(self.name, len(wavs.segments)) as report:
            for table in pool.map(job, range(len(parts))):
                feats |= table
                report(len(feats))
        return feats
