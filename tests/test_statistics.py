"""Scoring and the confidence interval."""

import random

import numpy as np
import pytest

from helpers import kaldi
from sparse_dropout.core.files import write_table
from sparse_dropout.report.bootstrap import Comparison, compare, interval
from sparse_dropout.report.scoring import Convention, Score, rates


def test_random_transcripts_score_as_in_compute_wer(tmp_path):
    draw = random.Random(0)
    said, heard = ({f"u{i}": draw.choices("abcd", k=draw.randrange(12)) for i in range(300)} for _ in range(2))
    del heard["u7"]
    for name, table in ("said", said), ("heard", heard):
        write_table(tmp_path / name, {key: " ".join(tokens) for key, tokens in table.items()})
    theirs = kaldi("compute-wer --text --mode=all ark:said ark:heard", cwd=tmp_path)
    Score.of(said, heard, Convention()).write(tmp_path / "wer_1")
    assert (tmp_path / "wer_1").read_text().split(",")[0] == theirs.split(",")[0]


def test_a_score_that_leaves_utterances_out_is_not_used(tmp_path):
    (tmp_path / "wer_9_0.5").write_text("%WER 10.00 [ 1 / 10, 0 ins, 0 del, 1 sub ]\n")
    (tmp_path / "wer_10").write_text("%WER 0.00 [ 0 / 5, 0 ins, 0 del, 0 sub ] [PARTIAL]\n")
    for name in "wer_notes.txt", "wer_8.bak", "wer_8~", "wer_":
        (tmp_path / name).write_text("%WER 0.00 [ 0 / 10, 0 ins, 0 del, 0 sub ]\n")
    assert rates(tmp_path) == {"9_0.5": 10}


def test_sclites_figure_is_that_of_the_whole_set(tmp_path):
    (tmp_path / "score_4").mkdir()
    (tmp_path / "score_4/all.sys").write_text(
        "| Sum/Avg|   16    614 | 59.0   29.3   11.7    3.7   44.8  100.0 | -0.4 |"
    )
    (tmp_path / "score_4/part.sys").write_text("| Sum/Avg |    8    300 | 69.0   19.3   11.7    3.7   34.8  100.0 |")
    assert rates(tmp_path) == {"4": 44.8}


def test_fewer_errors_are_a_negative_difference():
    baseline = np.tile([[30.0, 100], [34, 100]], (6, 1))
    better = compare("ours", "theirs", baseline - [[8 + i % 3 - 1, 0] for i in range(12)], baseline)
    assert (better.difference, better.relative, better.verdict) == (-8, -25, "better")


@pytest.mark.parametrize("speakers", [10, 24, 50])
def test_the_interval_covers_the_truth_95_times_in_100(speakers):
    draw, trials, covered = np.random.default_rng(speakers), 1000, 0
    for _ in range(trials):
        # Speakers differ in length, in difficulty, and in how much the better system helps them.
        tokens, difficulty = draw.integers(150, 500, speakers), draw.uniform(0.15, 0.45, speakers)
        gain = 0.01 + draw.normal(0, 0.015, speakers)
        low, high = interval(draw.binomial(tokens, difficulty - gain) - draw.binomial(tokens, difficulty), tokens, 500)
        covered += low <= -1 <= high
    assert 0.93 <= covered / trials <= 0.97


def test_verdicts():
    tokens, noise = np.full(20, 300), np.tile([-4, 4], 10)
    cases = noise - 9, noise + 9, noise - 1, noise * 0, np.eye(20)[0]
    verdicts = [Comparison("a", "b", 0, 0, interval(extra, tokens)).verdict for extra in cases]
    assert verdicts == ["better", "worse", "within noise", "within noise", "within noise"]
    assert interval(noise[:9] - 50, tokens[:9]) is None
