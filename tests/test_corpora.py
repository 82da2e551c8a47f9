"""Users' own recordings, transcripts, lexicons and language models."""

import gzip
import json
import math
import random
import shutil
import unicodedata
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile
from praatio import textgrid

from helpers import CPU, ROOT, SMALL_SAT, SMOKE, copy, edit, kaldi, recipe, results, settings, steps_run, tree
from sparse_dropout.commands.common import Invocation
from sparse_dropout.commands.run import parse
from sparse_dropout.core.errors import Error
from sparse_dropout.core.files import read_table
from sparse_dropout.corpora import ngram
from sparse_dropout.corpora.language import Pronouncer
from sparse_dropout.corpora.lexicon import read_lexicon
from sparse_dropout.corpora.parts import divide
from sparse_dropout.corpora.record import SETS, Corpus, CorpusRecord
from sparse_dropout.corpora.text import letters_of, words_of
from sparse_dropout.corpora.utterances import Skips
from sparse_dropout.kaldi.align import graph_commands
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.wavs import Wavs
from sparse_dropout.report.scoring import Convention, read_transcripts
from sparse_dropout.steps.prepare import Preparation


def prepare(corpus, data, **options):
    Preparation(dir=data, corpus=Corpus(corpus, **options), phone_map=Path("/dev/null")).run(CPU)
    return {name: DataDir(data / name) for name in SETS}, " ".join(CorpusRecord.read(data).notes)


@pytest.fixture
def folder(words, tmp_path):
    return copy(words / "corpus", tmp_path / "corpus")


def test_a_folder_goes_through_sat_to_a_table_of_words(words):
    found, text, log = results(words / "work"), (words / "work/exp/RESULTS").read_text(), (words / "log").read_text()
    assert [system["name"] for system in found["systems"]] == ["gmm_mono", "gmm_tri", "gmm_lda", "gmm", "dropout0.2"]
    # Five minutes of speech, spelt, with over a third of the test words never heard.
    assert all(system["conventions"]["characters"]["test"] < 75 and system["test"] < 100 for system in found["systems"])
    for wanted in "Word error rates", "test CER", "GMM-HMM, SAT", "by speaker: dev and test", "of test words":
        assert wanted in text
    assert log.index("train: 0.1") < log.index("different words in train") < log.index("== Stage 1")
    pipeline = json.loads((words / "work/exp/dropout0.2/model.json").read_text())["pipeline"]
    assert pipeline["fmllr"] and pipeline["lda"]
    theirs = kaldi("compute-wer --text ark:data/test/text ark:exp/gmm/decode_test/hyp.txt", cwd=words / "work")
    assert f"%WER {found['systems'][3]['test']:.2f}" in theirs
    assert not steps_run(recipe(words / "work", "--corpus", words / "corpus", *SMALL_SAT))


def test_adapting_to_each_speaker_lowers_the_errors(words):
    rates = {
        system["name"]: sum(system["conventions"]["characters"].values())
        for system in results(words / "work")["systems"]
    }
    assert rates["gmm"] < rates["gmm_lda"] and rates["gmm"] < rates["gmm_mono"]


def test_the_language_model_has_no_word_that_only_dev_or_test_has(words):
    heard = {word for text in DataDir(words / "work/data/train").text.values() for word in text}
    assert set(read_table(words / "work/data/lang/words.txt")) - heard == {"<eps>", "<unk>", "#0", "<s>", "</s>"}


def test_a_folder_needs_no_config(words, tmp_path):
    arguments = ["--corpus", str(words / "corpus"), "--work", str(tmp_path), "--device", "cpu"]
    config = parse(Invocation(arguments, "run", ROOT / "conf")).experiment.config
    assert (config.gmm.system, config.network.kind) == ("sat", "tdnn")
    later = parse(Invocation(["--work", str(words / "work"), "--stage", "3", "--device", "cpu"], "run", ROOT / "conf"))
    assert later.experiment.config == config


def test_what_cannot_be_used_is_named_and_counted_and_the_corpus_is_untouched(folder, tmp_path, capsys):
    speaker = folder / "falk0"
    wavs = sorted(speaker.glob("*.wav"))
    wavs[0].with_suffix(".txt").unlink()
    wavs[1].unlink()
    wavs[2].write_bytes(b"")
    wavs[3].write_bytes(wavs[3].read_bytes()[:9000])
    wavs[4].with_suffix(".txt").write_text("far too long " * 100)
    wavs[5].with_suffix(".txt").write_text("... [noise]")
    wavs[6].with_suffix(".txt").write_bytes("café".encode("latin-1"))
    soundfile.write(wavs[7], soundfile.read(wavs[7])[0][::2], 8000)
    shutil.copy(wavs[8], wavs[9])
    wavs[9].with_suffix(".txt").write_text("a copy")
    (folder / "README.txt").write_text("About this corpus")
    (speaker / f"._{wavs[8].name}").write_bytes(b"\0\5\26\7")
    before = tree(folder)
    sets, notes = prepare(folder, tmp_path / "data")
    listed, warned = (tmp_path / "data/skipped.txt").read_text(), capsys.readouterr().err
    for wav in wavs[:8] + wavs[9:]:
        assert listed.count(f"{wav.with_suffix('')}.") == 1 and wav.stem in warned
    assert sum(len(data.text) for data in sets.values()) == 151 and "2 for unreadable audio" in notes
    assert tree(folder) == before and "README" not in listed


def test_any_format_rate_and_name_with_given_sets(folder, tmp_path, work):
    corpus = tmp_path / "my corpus"
    for number, speaker in enumerate(sorted(folder.iterdir())):
        copy(speaker, corpus / ("Test" if number < 2 else "train") / f"José {speaker.name}")
    wav = next(corpus.glob("Test/*/sx*.wav"))
    samples = soundfile.read(wav)[0]
    high = np.fft.irfft(np.fft.rfft(samples), 3 * len(samples)) * 3
    soundfile.write(wav.with_name("it's $(a) take.FLAC"), np.stack([high, high], 1), 48000, format="FLAC")
    wav.with_name("it's $(a) take.lab").write_text("\ufeff“Don’t,” she SAID.\r\n")
    wav.unlink()
    sets, notes = prepare(corpus, tmp_path / "data")
    key = next(key for key in sets["test"].text if "take" in key)
    assert sets["test"].text[key] == ["don't", "she", "said"] and len(sets["test"].text) == 20
    assert "by speaker: dev." in notes and len(next(Wavs(sets["test"]).read(work, [key]))[1]) == len(high)
    for data in sets.values():
        assert list(data.utt2spk.values()) == sorted(data.utt2spk.values()), "as Kaldi wants"


def test_a_long_recording_with_a_textgrid_gives_its_utterances(folder, tmp_path, work):
    parts, tiers, start = {}, {}, 0
    for wav in sorted(folder.glob("*/s[ix]*.wav"))[:40]:
        parts[round(start / 160)] = samples = soundfile.read(wav, dtype="int16")[0][:32000]
        tiers.setdefault(wav.parent.name, []).append((start / 16000, (start + len(samples)) / 16000, "A word or two."))
        start += len(samples)
    (corpus := tmp_path / "long").mkdir()
    soundfile.write(corpus / "talk.wav", np.concatenate(list(parts.values())), 16000)
    grid = textgrid.Textgrid()
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, start / 16000))
    grid.addTier(textgrid.IntervalTier("words", [(0.2, 0.9, "word")], 0, start / 16000))
    grid.save(str(corpus / "talk.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    (corpus / "talk.TextGrid").write_text((corpus / "talk.TextGrid").read_text(), encoding="utf-16")  # as Praat may
    sets, notes = prepare(corpus, tmp_path / "data")
    assert "by utterance" in notes and set(sets["train"].utt2spk.values()) == set(tiers)
    found = [pair for data in sets.values() for pair in Wavs(data).read(work, list(data.utt2spk))]
    assert len(found) == 40
    for key, samples, _ in found:
        assert np.abs(samples[5:1000].astype(int) - parts[int(key[-7:])][5:1000]).max() == 0


@pytest.mark.parametrize("cuts", [False, True])
def test_lhotse_manifests(folder, tmp_path, work, cuts):
    (corpus := tmp_path / "manifests").mkdir()
    wavs = sorted(folder.glob("*/*.wav"))
    for name, some in ("train", wavs[:40]), ("valid", wavs[40:50]), ("test-clean", wavs[50:60]):
        recordings = [lhotse.Recording.from_file(wav, f"{wav.parent.name}_{wav.stem}") for wav in some]
        recordings[0] = recordings[0].perturb_volume(0.5, affix_id=False)
        supervisions = [
            lhotse.SupervisionSegment(
                r.id, r.id, 0.125, r.duration - 0.125, text="Some words.", speaker=wav.parent.name
            )
            for r, wav in zip(recordings, some, strict=True)
        ]
        pair = lhotse.RecordingSet.from_recordings(recordings), lhotse.SupervisionSet.from_segments(supervisions)
        manifests = (
            {"cuts": lhotse.CutSet.from_manifests(*pair)}
            if cuts
            else dict(zip(("recordings", "supervisions"), pair, strict=True))
        )
        for kind, manifest in manifests.items():
            manifest.to_file(corpus / f"mine_{kind}_{name}.jsonl.gz")
    wavs[55].rename(tmp_path / "away")
    assert len(prepare(corpus, tmp_path / "data")[0]["test"].text) == 9
    (tmp_path / "away").rename(wavs[55])
    sets, notes = prepare(corpus, tmp_path / "data")
    assert [len(data.text) for data in sets.values()] == [40, 10, 10] and not notes
    found = {key: samples for key, samples, _ in Wavs(sets["dev"]).read(work, list(sets["dev"].utt2spk))}
    for (key, samples), wav, scale in zip(sorted(found.items()), wavs[40:50], [0.5, *[1] * 9], strict=True):
        assert (
            key.endswith(wav.stem)
            and np.abs(samples - scale * soundfile.read(wav, dtype="int16")[0][2000:][: len(samples)]).max() <= 1
        )


def test_speechocean762_as_published_gives_the_setups_utterances_and_labels(speechocean, tmp_path):
    """The published layout, rebuilt from the setup; the audio is not read at this stage."""
    root, lines = tmp_path / "published", {}
    for name in SETS:
        part = "train" if name == "train" else "test"
        for key, phones in DataDir(speechocean / "data" / name).text.items():
            speaker, utterance = key[1:].split("_")
            lines.setdefault(f"{part}/utt2spk", []).append(f"{utterance} {speaker}")
            lines.setdefault(f"{part}/wav.scp", []).append(f"{utterance}\tresource/text-phone")
            lines.setdefault("resource/text-phone", []).extend(
                f"{utterance}.{i}\t{p.upper()}1_S" for i, p in enumerate(phones)
            )
    lines["test/utt2spk"].append("000030012 0003")
    lines["test/wav.scp"].append("000030012 absent.WAV")
    for name, rows in lines.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(sorted(rows)))
    prepare(root, tmp_path / "data")
    for name in SETS:
        for file in "text", "utt2spk":
            assert read_table(tmp_path / "data" / name / file) == read_table(speechocean / "data" / name / file)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("Hello, World!", "hello world"),
        ("“It’s—well... 'fine'?”", "it's well fine"),
        ("one,two--three (four)", "one two three four"),
        ("<s> Yes [door slams] no{LG} </s>", "yes <unk> no <unk>"),
        ("a\u00a0b 3.5 x-ray", "a b 3.5 x-ray"),
        (unicodedata.normalize("NFD", "Wó twεrε Éléngé"), "wó twεrε éléngé"),
        ("¿Qué? Привет, мир! नमस्ते।", "qué привет мир नमस्ते"),
        ("fix it 👩\u200d🔧", "fix it"),
        ("İyi taʼ", "iyi taʼ"),
        ("你好，世界", "你 好 世 界"),
    ],
)
def test_transcripts_as_people_type_them(typed, words):
    assert words_of(typed) == words.split()


def test_a_capital_i_is_dotless_in_a_turkish_corpus_and_its_lexicon_alone(tmp_path):
    assert Pronouncer().words(["Irmak <SIL>", "İyi kız, IŞIK"]) == [["ırmak"], ["iyi", "kız", "ışık"]]
    assert Pronouncer().words(["I met Yıldız", *["It is so"] * 40])[:2] == [["i", "met", "yıldız"], ["it", "is", "so"]]
    (tmp_path / "lexicon").write_text("IŞIK I S I k\nİYİ i j i\n", encoding="utf-8")
    lexicon = read_lexicon(tmp_path / "lexicon", Skips())
    assert lexicon == {"ışık": {("I", "S", "I", "k"): 1.0}, "iyi": {("i", "j", "i"): 1.0}}


def test_a_lexicon_decides_what_is_a_word_and_without_one_letters_are_the_units():
    assert words_of("Get 'em, a.m. well-known 你好", {"'em", "a.m.", "well", "known", "你好"}) == [
        "get",
        "'em",
        "a.m.",
        "well",
        "known",
        "你好",
    ]
    assert words_of("Donʼt come in.", {"don't", "come", "in", "in."}) == ["don't", "come", "in"]
    assert letters_of("s'ɛ\u0301é") == ["s", "ɛ\u0301", "é"] and len(letters_of("한")) == 3


@pytest.mark.parametrize(
    ("text", "second"),
    [
        ("read\u00a0r iy d\nread r eh d\n", 1),
        ("\ufeff;;; CMUdict\r\nREAD  r iy d\r\nREAD(1)  r eh d # past\r\n", 1),
        ("read 1 r iy d\nread 0.5 r eh d\n", 0.5),
        ("read\t0.99\t0.14\t1.0\t1\tr iy d\nread\t0.5\t0.1\t1.2\t0.9\tr eh d\n", 0.5),
    ],
    ids=["Kaldi", "CMUdict", "lexiconp", "MFA"],
)
def test_each_kind_of_lexicon(tmp_path, text, second):
    (tmp_path / "lexicon").write_text(text, newline="")
    found = read_lexicon(tmp_path / "lexicon", skips := Skips())
    assert list(found) == ["read"] and list(found["read"]) == [("r", "iy", "d"), ("r", "eh", "d")]
    assert found["read"]["r", "eh", "d"] == second and not skips.by_reason


def test_a_bad_lexicon_line_is_named_and_a_file_of_them_is_refused(tmp_path):
    (path := tmp_path / "lexicon").write_bytes(b"a AH\nb\nD\xc9J\xc0 D EY\nrose r 1 z\n")
    assert read_lexicon(path, skips := Skips())["rose"] == {("r", "1", "z"): 1}
    assert skips.by_reason == {"a malformed lexicon line": [f"{path}:2", f"{path}:3"]}
    path.write_text("a\nb\nc\nd\n")
    with pytest.raises(Error, match="lexicon:1 is the first"):
        read_lexicon(path, Skips())


def test_our_language_model_is_a_distribution_after_any_history():
    draw = random.Random(0)
    entries = {}
    for probability, words, back_off in ngram.kneser_ney(
        draw.choices("abcdef", k=draw.randrange(6)) for _ in range(30)
    ):
        entries[words] = probability, back_off or 0

    def log_probability(words):
        return (
            entries[words][0] if words in entries else entries.get(words[:-1], (0, 0))[1] + log_probability(words[1:])
        )

    for history in [("<s>",), *((a, b) for a in ["<s>", *"abcdef"] for b in "abcdef")]:
        assert math.fsum(10 ** log_probability((*history, word)) for word in [*"abcdef", "</s>"]) == pytest.approx(1)


ARPA = "A comment\n\\data\\\nngram 1=5\nngram 2=1\n\n\\1-grams:\n-99 <s> -0.3\n-0.7 </s>\n"
ARPA += "-0.7 THE -0.2\n-0.7 ZEBRA\n-0.7 UNSAID\n"
ARPA += "\n\\2-grams:\n-0.1 THE ZEBRA\n\n\\end\\\n"


def test_a_lexicon_and_a_language_model_of_the_users(folder, tmp_path):
    said = {word for path in folder.glob("*/*.txt") for word in words_of(path.read_text())}
    lines = [f"{word.upper()} {' '.join(letters_of(word))}1\n" for word in sorted(said - {"she"} | {"zebra", "spare"})]
    (tmp_path / "lexicon").write_text("".join(lines))
    (tmp_path / "lm.arpa.gz").write_bytes(gzip.compress(ARPA.encode()))
    _, notes = prepare(folder, tmp_path / "data", lexicon=tmp_path / "lexicon", lm=tmp_path / "lm.arpa.gz")
    assert "1 from the lexicon (1." in notes and "from the LM (9" in notes
    arcs = kaldi("fstprint --osymbols=words.txt G.fst | cut -f4", cwd=tmp_path / "data/lang").split()
    assert set(arcs) == {"<eps>", "the", "zebra"}
    assert "spare s p a r e1" in (tmp_path / "data/lang/spare_lexicon.txt").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.1 THE ZEBRA", "-0.1 THE", "lm:14: '-0.1 THE' should be a log probability, 2 words"),
        ("-0.7 ZEBRA", "-0,7 ZEBRA", "lm:10"),
        ("-0.7 ZEBRA", "nan ZEBRA", "lm:10"),
        ("-0.7 ZEBRA\n", "", "has 4 1-grams, and its header says 5"),
        ("\\end\\", "", "cut short"),
        ("\\data\\", "", "not an ARPA"),
    ],
)
def test_a_malformed_language_model_is_refused(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(ARPA.replace(old, new))
    with pytest.raises(Error, match=message):
        list(ngram.read_arpa(tmp_path / "lm"))


@pytest.mark.parametrize("seed", range(30))
def test_a_division_loses_nothing_shares_no_speaker_if_it_says_so_and_ignores_order(seed):
    draw = random.Random(seed)
    pairs = [(f"{s}-{u}", str(s)) for s in range(draw.randrange(2, 30)) for u in range(draw.choice([5, 5, 9, 80]))]
    sets, (note,) = divide({"train": dict(pairs)})
    assert sorted(key for keys in sets.values() for key in keys) == sorted(dict(pairs)) and all(sets.values())
    assert len(sets["train"]) > 0.35 * len(pairs)
    speakers = [{dict(pairs)[key] for key in keys} for keys in sets.values()]
    assert "by utterance" in note or sum(map(len, speakers)) == len(set.union(*speakers))
    assert set(divide({"train": dict(reversed(pairs))})[0]["test"]) == set(sets["test"])


def test_a_kaldi_setup_of_words_is_treated_and_titled_as_words(words, tmp_path):
    for name in "train", "test":  # and no dev
        (tmp_path / "s5/data" / name).mkdir(parents=True)
        kaldi("cp text utt2spk wav.scp {}", tmp_path / "s5/data" / name, cwd=words / "work/data" / name)
    sets, notes = prepare(tmp_path / "s5", tmp_path / "plain")
    assert CorpusRecord.read(tmp_path / "plain").units == "words" and "dev" in notes
    copy(words / "work/data/lang", tmp_path / "s5/data/lang")
    options = settings(systems="dnn", decode__beam=7, decode__lattice_beam=2, decode__min_lmwt=9, decode__max_lmwt=9)
    assert recipe(tmp_path / "w", "--corpus", tmp_path / "s5", *SMOKE, *options).stdout.startswith("Word error rates")
    assert (tmp_path / "w/data/lang/G.fst").read_bytes() == (words / "work/data/lang/G.fst").read_bytes()
    assert any(read_transcripts(tmp_path / "w/exp/gmm/decode_test/hyp.txt").values())


def test_sets_in_capitals_nested_speakers_and_joined_sets_are_told(folder, tmp_path):
    speakers = sorted(folder.iterdir())
    places = ["Train/anna"] * 3 + ["Train/ben"] * 3 + ["Dev/carl", "test-a/anna", "test-b/dora"]
    for speaker, place in zip(speakers, places, strict=False):
        copy(speaker, tmp_path / "nested" / place / speaker.name)
    sets, notes = prepare(tmp_path / "nested", tmp_path / "data")
    assert set(sets["dev"].utt2spk.values()) == {f"carl_{speakers[6].name}"}
    assert "share the folders around them: anna." in notes and "test set joins test-a, test-b" in notes


def test_sessions_of_one_person_stay_in_one_set(folder, tmp_path):
    for path in list(folder.glob("*/*.*")):
        (path.parent / path.name[:2]).mkdir(exist_ok=True)
        path.rename(path.parent / path.name[:2] / path.name)
    sets, notes = prepare(folder, tmp_path / "data")
    train, dev, test = ({speaker[:5] for speaker in data.utt2spk.values()} for data in sets.values())
    assert not train & (dev | test) and "by speaker" in notes


def test_a_noise_that_the_lexicon_lists_is_not_scored(folder, tmp_path):
    for text in folder.glob("*/*.txt"):
        text.write_text("[laughter] Come in.")
    (tmp_path / "lexicon").write_text("[laughter] spn\ncome k ah m\nin ih n\n")
    prepare(folder, tmp_path / "data", lexicon=tmp_path / "lexicon")
    scored = Convention(**CorpusRecord.read(tmp_path / "data").conventions["words"])
    assert scored(["[laughter]", "come", "in"]) == ["come", "in"]


def test_a_new_word_in_every_dev_utterance_is_no_fault_but_a_lang_of_other_words_is(words, tmp_path, work):
    dev, lang, gmm = copy(words / "work/data/dev", tmp_path / "dev"), words / "work/data/lang", words / "work/exp/gmm"
    edit(dev / "text", lambda lines: [f"{line} zzz" for line in lines])
    assert graph_commands(work, DataDir(dev), lang, gmm / "tree", gmm / "final.mdl", [list(DataDir(dev).text)])
    edit(dev / "text", lambda lines: [f"{line.split()[0]} zzz" for line in lines])
    with pytest.raises(Error, match="Is it the right lang"):
        graph_commands(work, DataDir(dev), lang, gmm / "tree", gmm / "final.mdl", [])
