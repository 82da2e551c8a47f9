"""Stage 0: a corpus becomes data/{train,dev,test,lang}, with the rules for scoring it."""

from dataclasses import asdict
from pathlib import Path

import timit
from options import CONF
from sparse_dropout.errors import Error, some
from sparse_dropout.files import digest, digests, read_table, write_json, write_lines, write_table
from sparse_dropout.kaldi.align import lang_inputs
from sparse_dropout.kaldi.data import DataDir, write_speakers
from sparse_dropout.kaldi.lang import silent_words, write_bigram, write_phone_lang
from sparse_dropout.kaldi.mfcc import IMPORTED, IMPORTED_CONF, conf_of
from sparse_dropout.kaldi.models import copy_files
from sparse_dropout.kaldi.options import read_options
from sparse_dropout.scoring import CORPUS, Convention
from sparse_dropout.stamps import Step, Work
from timit_sample import sample_dir

SETS = "train", "dev", "test"
PHONE_MAP = CONF / "phones.61-39.map"
SILENCE_NAMES = "sil", "SIL", "h#", "<sil>", "!SIL", "pau"


def preparation_step(corpus: Path | None, data: Path) -> Step:
    def is_setup() -> bool:
        return corpus is not None and any((corpus / "data" / name / "utt2spk").exists() for name in SETS)

    def files() -> object:
        if corpus and is_setup():
            names = "utt2spk", "text", "feats.scp", "wav.scp", "segments", "conf/mfcc.conf"
            lang = [digest(path) for path in sorted((corpus / "data/lang").glob("**/*")) if path.is_file()]
            return [digests(corpus / "data" / name, *names) for name in SETS], digests(corpus, "conf/mfcc.conf"), lang
        return timit.signatures(corpus or sample_dir())

    def inputs() -> dict[str, object]:
        return {
            "corpus": str(corpus),
            "corpus files": files,
            "phone map": read_table(PHONE_MAP),
            "place": str(data.resolve()),
        }

    def make(work: Work) -> None:
        lang = work.out / "lang"
        if corpus and is_setup():
            kind = "kaldi"
            _import_setup(work, corpus)
            scoring = {"silence unscored": Convention.ignoring(silent_words(lang))}
        else:
            if len(fold := read_table(PHONE_MAP)) != 61:
                raise Error(f"{PHONE_MAP} has {len(fold)} lines; it needs one for each of TIMIT's 61 phones")
            kind = timit.prepare(corpus or sample_dir(), set(fold), work.out, data.resolve())
            write_phone_lang(work, lang, fold, silence="h#", optional_silence=False)
            scoring = {"Kaldi s5": Convention(fold), "edge silences removed": Convention(fold, trim="sil")}
        write_bigram(work, lang, DataDir(work.out / "train").text.values())
        saved = {name: asdict(convention) for name, convention in scoring.items()}
        write_json(work.out / CORPUS, {"corpus": corpus and str(corpus), "kind": kind, "conventions": saved})

    return Step("prepare", data, inputs, make, editable=True)


def _import_setup(work: Work, corpus: Path) -> None:
    sets = {name: DataDir(corpus / "data" / name) for name in SETS}
    for name, source in sets.items():
        out = work.out / name
        write_speakers(out, source.utt2spk)
        write_table(out / "text", {key: " ".join(text) for key, text in source.text.items()})
        if source.has("feats.scp"):
            write_table(out / IMPORTED, source.feats)
            if conf := conf_of(source):
                write_lines(out / IMPORTED_CONF, read_options(conf))
        elif source.has("wav.scp"):
            write_table(out / "wav.scp", source.scp("wav.scp"))
            copy_files(source.path, out, "segments")
        else:
            raise Error(f"{source.path} has neither feats.scp nor wav.scp")

    phones = {phone for source in sets.values() for text in source.text.values() for phone in text}
    if (theirs := corpus / "data/lang").exists():
        lang_inputs(theirs)
        names = [str(path.relative_to(theirs)) for pattern in ("*", "phones/*") for path in theirs.glob(pattern)]
        copy_files(theirs, work.out / "lang", *names)
        if unknown := sorted(phones - set(read_table(theirs / "words.txt"))):
            raise Error(
                f"the transcripts in {corpus / 'data'} have {some(unknown)}, which {theirs / 'words.txt'} lacks"
            )
    else:
        silence = next((name for name in SILENCE_NAMES if name in phones), "sil")
        write_phone_lang(work, work.out / "lang", phones, silence, optional_silence=True)
