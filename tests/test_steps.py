"""When a step runs again, and what it may replace."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from helpers import CPU, ROOT, SMOKE, copy, edit, kaldi, recipe, results, settings, steps_run, tree
from sparse_dropout.core.errors import Error
from sparse_dropout.core.step import Step


@dataclass(frozen=True, kw_only=True)
class Writing(Step):
    text: str
    kind = "x"

    def inputs(self):
        return {"text": self.text}

    def make(self, work):
        for name, content in ("a", self.text), ("b", self.text), (self.text, self.text), ("same", "same"):
            (work.out / name).write_text(content)


class Editable(Writing):
    editable = True


def contents(folder):
    return {name: content.decode() for name, content in tree(folder).items() if "." not in name}


def test_dying_at_any_point_of_publishing_never_passes_for_done(tmp_path, monkeypatch):
    def dying(function):
        def call(*arguments, **options):
            if next(calls) == fatal:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    old, new = (Writing(dir=tmp_path / "out", text=text) for text in ("old", "new"))
    for fatal in count():  # noqa: B007 (read by `dying`)
        old.run(CPU)
        (tmp_path / "out/theirs").write_text("kept")
        calls = count()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in "replace", "unlink":
                patch.setattr(Path, name, dying(getattr(Path, name)))
            new.run(CPU)
            break
        for step in old, new:
            assert step.why_stale() or contents(step.dir)["a"] == contents(step.dir)["b"] == step.text
        new.run(CPU)
        assert contents(new.dir) == {"a": "new", "b": "new", "new": "new", "same": "same", "theirs": "kept"}
    assert fatal > 10


def test_a_changed_output_is_set_aside_and_made_again(tmp_path, capsys):
    step = Writing(dir=tmp_path / "out", text="old")
    for number in 1, 2:
        step.run(CPU)
        (step.dir / "a").write_text(f"mine {number}")
    Writing(dir=step.dir, text="new").run(CPU)
    assert {name: text for name, text in contents(step.dir).items() if "a" in name.split("/")} == {
        "a": "new", "set_aside/1/a": "mine 1", "set_aside/2/a": "mine 2"
    }  # fmt: skip
    assert capsys.readouterr().err.count("was edited or damaged; moved to") == 2


def test_an_edit_stays_unless_its_source_changes_and_then_nothing_is_touched(tmp_path):
    Editable(dir=tmp_path / "out", text="old").run(CPU)
    (tmp_path / "out/same").write_text("mine")
    Editable(dir=tmp_path / "out", text="new").run(CPU)
    (tmp_path / "out/a").write_text("mine too")
    before = contents(tmp_path / "out")
    with pytest.raises(Error, match="you have edited .*out/a"):
        Editable(dir=tmp_path / "out", text="newer").run(CPU)
    assert before["same"] == "mine" and before.items() <= contents(tmp_path / "out").items()


def test_of_many_runs_that_start_together_one_makes_it_and_none_fails(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        for trial in range(40):
            step = Writing(dir=tmp_path / str(trial), text="text")
            assert sum(pool.map(step.run, [CPU] * 6)) == 1


def test_edits_outlive_a_move_and_a_touched_corpus_and_nothing_is_trained_again(sample, tmp_path):
    corpus = copy(sample, tmp_path / "timit")
    options = "--corpus", corpus, *SMOKE, "--stop-stage", 2
    recipe(tmp_path / "first", *options[:-1], 0)
    kaldi(
        "fstprint G.fst | awk 'NF == 5 {{ $5 *= 1.1 }} 1' | fstcompile >new; mv new G.fst",
        cwd=tmp_path / "first/data/lang",
    )
    edit(tmp_path / "first/data/test/text", lambda lines: [lines[0] + " aa", *lines[1:]])
    recipe(tmp_path / "timit/../first", *options)
    edited = {name: tree(tmp_path / "first/data")[name] for name in ("lang/G.fst", "test/text")}

    moved = copy(tmp_path / "first", tmp_path / "it's moved")
    shutil.rmtree(tmp_path / "first")
    assert not steps_run(recipe(moved, *options))
    os.utime(next(corpus.glob("*/sx*.phn")), (time.time() + 9,) * 2)
    assert steps_run(recipe(moved, *options)) == ["prepare"]
    assert edited.items() <= tree(moved / "data").items() and not list(moved.rglob("set_aside"))
    assert kaldi("feat-to-dim scp:{} -", moved / "data/dev/feats.scp").strip() == "13"


def test_settings_are_read_once(own_smoke, sample, tmp_path):
    (config := tmp_path / "mine.toml").write_text((ROOT / "conf/smoke.toml").read_text())
    # Decoding's jobs go through this launcher, which edits the file in the middle of the run.
    (launcher := tmp_path / "edit").write_text(f'#!/bin/bash\necho "dropout.gamma = 3" >{config}; shift; "$@"\n')
    launcher.chmod(0o755)
    shutil.rmtree(own_smoke / "exp/gmm/decode_test")
    found = recipe(
        own_smoke, "--config", config, "--stage", 2, "--cmd", launcher, *settings(systems="sparse"), cwd=tmp_path
    )
    assert config.read_text() == "dropout.gamma = 3\n" and not any("train" in line for line in steps_run(found))
    assert "gamma 1.2" in found.stdout and results(own_smoke)["config"]["dropout"]["gamma"] == 1.2


def test_a_checkpoint_of_code_that_has_been_edited_since_is_not_resumed(tmp_path):
    code, seen = {"1": "old"}, []

    class Interrupted(Step):
        kind = "interrupted"

        def inputs(self):
            return {}

        def source(self):
            return dict(code)

        def make(self, work):
            seen.append((work.keep / "checkpoint").exists())
            (work.keep / "checkpoint").touch()
            raise KeyboardInterrupt

    for code["1"] in "old", "old", "new":  # noqa: B020
        with pytest.raises(KeyboardInterrupt):
            Interrupted(dir=tmp_path / "step").run(CPU)
    assert seen == [False, True, False]
