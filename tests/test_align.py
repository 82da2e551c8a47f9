"""Forced alignment, and setting decodings side by side."""

import csv
import sys

import numpy as np
import pytest
import soundfile
from praatio import textgrid

from helpers import QUICK, call, copy, decoding, edit, results, step
from sparse_dropout import Error, Recognizer
from sparse_dropout.corpora.text import letters_of, words_of
from sparse_dropout.kaldi.frontend import FrontEnd
from sparse_dropout.recognizer.edges import sharpened


def labels(sample, stem):
    rows = [line.split() for line in (sample / f"{stem}.phn").read_text().splitlines()]
    return [row[2] for row in rows], np.array([int(row[1]) / 16000 for row in rows[:-1]])


@pytest.mark.parametrize("system", ["gmm", "sparse"])
def test_phone_times_are_near_timits_own(smoke, sample, system):
    model, errors = Recognizer(smoke / "exp" / system), []
    for stem in "dr3-falk0/sx6", "dr3-falk0/si1086", "dr2-marc0/sx18":
        phones, edges = labels(sample, stem)
        found = model.align(sample / f"{stem}.wav", " ".join(phones))
        assert [phone.text for phone in found.phones] == phones == found.text.split()
        assert found.phones[0].start == 0 and found.phones[-1].end == pytest.approx(
            soundfile.info(sample / f"{stem}.wav").duration, abs=1e-3
        )
        errors += list(np.array([phone.end for phone in found.phones[:-1]]) - edges)
    assert np.mean(np.abs(errors) <= 0.02) > 0.8 and abs(np.median(errors)) < 0.008
    with pytest.raises(Error, match="has XX, which .* lacks"):
        model.align(sample / f"{stem}.wav", "h# XX h#")
    with pytest.raises(Error, match="does not fit its audio"):
        model.align(sample / f"{stem}.wav", "aa " * 500)


def test_boundaries_move_to_where_the_sound_changes_and_keep_their_order():
    draw, front_end = np.random.default_rng(0), FrontEnd(())
    steps = np.repeat(draw.normal(scale=10, size=(3, 13)), [12, 20, 8], axis=0)
    assert sharpened([0, 10, 34, 40], steps, front_end) == pytest.approx({0: 0, 10: 12, 34: 32, 40: 40}, abs=0.1)
    for _ in range(200):
        edges = [0, *np.cumsum(draw.choice([1, 2, 3, 10, 500], size=draw.integers(1, 8))).tolist()]
        features = draw.normal(size=(edges[-1], 13)) * draw.choice([0, 1, 100], size=(edges[-1], 1)) * draw.integers(2)
        moved = list(sharpened(edges, features, front_end).values())
        assert moved[0] == 0 and moved[-1] == edges[-1] and (np.diff(moved) > 0).all()


def test_the_transcript_of_another_recording_is_named(words, capsys):
    model, folder = Recognizer(words / "work/exp/dropout0.2"), words / "corpus/faem0"
    assert not model.align(folder / "sa1.wav", (folder / "sa1.txt").read_text()).doubtful
    assert "sound like" not in capsys.readouterr().err
    assert model.align(folder / "sa1.wav", (folder / "sa2.txt").read_text()).doubtful
    assert "sa1.wav does not sound like its transcript" in capsys.readouterr().err


def test_a_folder_of_typed_sentences_gives_ctm_and_textgrids(words, sample, tmp_path):
    folder = copy(words / "corpus/falk0", tmp_path / "in")
    (folder / "sx6.txt").unlink()
    (folder / "sa1.txt").write_text("She had your DARK suit, in greasy wash-water ωω year!")
    arguments = words / "work/exp/dropout0.2", words / "work/data/lang", folder, "--textgrids", tmp_path / "out"
    done = step("align", *arguments, ok=False)
    assert "sx6.wav has no transcript" in done.stderr and "for want of a pronunciation: ωω" in done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("sa2 ")]
    truth = [line.split() for line in (sample / "dr3-falk0/sa2.wrd").read_text().splitlines()]
    assert [row[4] for row in rows] == [row[2] for row in truth]
    assert (
        np.median([abs(float(ours[2]) - int(theirs[0]) / 16000) for ours, theirs in zip(rows, truth, strict=True)])
        < 0.05
    )

    grid = textgrid.openTextgrid(str(tmp_path / "out/sa2.TextGrid"), False)
    spoken = [entry.label for entry in grid.getTier("phones").entries if entry.label != "sil"]
    assert spoken == letters_of("".join(row[4] for row in rows)) and len(list(tmp_path.glob("out/*"))) == 9
    assert "exists; choose another" in step("align", *arguments, ok=False).stderr


def compare(*words, **options):
    return call(sys.executable, "-m", "sparse_dropout", "compare", *words, **options)


def test_compare_gives_the_tables_rates_and_keeps_names_as_text(own_smoke):
    name = r"=a|b_c&\d"
    copy(own_smoke / "exp/sparse", own_smoke / name)
    arguments, rates = (
        ["exp/gmm/decode_test", f"{name}/decode_test"],
        {s["name"]: s["test"] for s in results(own_smoke)["systems"]},
    )
    rows = list(csv.reader(compare(*arguments, "--format", "csv", cwd=own_smoke).stdout.splitlines()))
    assert rows[2][:4] == [
        f"'{name}/decode_test",
        f"{rates['sparse']:.2f}",
        "0",
        f"{rates['sparse'] - rates['gmm']:+.2f}",
    ]
    assert r"=a\|b\_c\&\\d" in compare(*arguments, "--format", "markdown", cwd=own_smoke).stdout
    assert r"=a\textbar{}b\_c\&\textbackslash{}d" in compare(*arguments, "--format", "latex", cwd=own_smoke).stdout


def test_compare_refuses_what_is_not_comparable(own_smoke):
    assert (
        "utterances or transcripts"
        in compare("exp/gmm/decode_test", "exp/dnn/decode_dev", cwd=own_smoke, ok=False).stderr
    )
    gmm = own_smoke / "exp/gmm"
    decoding(gmm / "graph", own_smoke / "data/test", gmm, gmm / "tuned", QUICK, best_path=True)
    assert "chosen on this very set" in compare("exp/gmm/decode_test", "exp/gmm/tuned", cwd=own_smoke, ok=False).stderr
    edit(own_smoke / "data/test/text", lambda lines: [lines[0] + " aa", *lines[1:]])
    assert "changed since" in compare("exp/gmm/decode_test", "exp/dnn/decode_test", cwd=own_smoke, ok=False).stderr


def test_adjoining_utterances_of_a_textgrid_are_joined(words, tmp_path):
    wavs = sorted(words.glob("corpus/faem0/*.wav"))
    parts = [soundfile.read(wav, dtype="int16")[0] for wav in wavs]
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), 16000)
    edges = np.cumsum([0, *map(len, parts)]) / 16000 - [0, *np.random.default_rng(0).uniform(0, 0.01, len(parts))]
    texts = [wav.with_suffix(".txt").read_text().strip() for wav in wavs]
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("text", list(zip(edges, edges[1:], texts, strict=False)), 0, edges[-1]))
    grid.save(str(tmp_path / "long.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    step("align", words / "work/exp/gmm_tri", words / "work/data/lang", "long.wav", "--textgrids", "out", cwd=tmp_path)
    found = textgrid.openTextgrid(str(tmp_path / "out/long.TextGrid"), False).getTier("words").entries
    assert len(found) == len(words_of(" ".join(texts)))
