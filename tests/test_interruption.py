"""Real kills, a full disk, and two runs at once."""

import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from helpers import CPU, ROOT, SMOKE, TINY, TRAIN, env, recipe, results, settings, step, tree
from sparse_dropout import stamps
from sparse_dropout.stamps import Step

# Where to kill: after a line of output that contains this, and this many seconds more.
KILLS = [
    ("data: prepare", 0.1), ("features_train", 0.1), ("features_test", 0.05),
    ("gmm: monophone", 0.3), ("gmm: monophone", 1.2),
    ("graph: graph", 0.02), ("gmm/decode_dev", 0.3), ("gmm_ali: align", 0.15), ("RBM 1/2, epoch 1", 0.2),
    ("RBM 2/2, epoch 1", 0), ("sparse, epoch 1", 0.2), ("sparse, epoch 2", 0), ("sparse, epoch 3", 0.02),
    ("sparse/decode_test", 0.05), ("exp: report", 1.0),
]  # fmt: skip
SLOW = settings(best_path__beam=1000, best_path__lm_weights=list(range(1, 99)))


def start(*command, **options):
    streams = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    return subprocess.Popen(list(map(str, command)), env=env(), start_new_session=True, **streams, **options)


def wait_for(process, text):
    return next((line for line in process.stderr if text in line), None)


def survivors(leader):
    """Processes of its session that are still there a moment after it has ended."""
    for _ in range(200):
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
                found += [path] * (int(session) == leader and state != "Z")
        if not found:
            break
        time.sleep(0.02)
    return found


def test_killed_again_and_again_a_run_ends_as_an_undisturbed_one(smoke, sample, tmp_path):
    options, kills = ["--corpus", sample, *SMOKE, *settings(systems="sparse")], 0
    for text, delay in KILLS:
        with start(ROOT / "run.sh", "--work", tmp_path, *options) as process:
            if wait_for(process, text):
                time.sleep(delay)
                os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode in (0, -signal.SIGKILL) and not survivors(process.pid)
        kills += bool(process.returncode)
        if not process.returncode:
            break
    recipe(tmp_path, *options)
    assert kills >= 6, "on a fast machine, some moments are missed"
    for name in "gmm/final.mdl", "gmm_ali/ali.1.gz", "dbn/model.safetensors", "sparse/model.safetensors":
        assert (tmp_path / "exp" / name).read_bytes() == (smoke / "exp" / name).read_bytes()
    assert results(tmp_path)["systems"][-1] == results(smoke)["systems"][-1]


def test_a_rerun_continues_from_the_last_finished_epoch(setup):
    command = ROOT / "steps_py/train.py", *TINY, *settings(finetune__max_epochs=8), *TRAIN, "net"
    with start(*command, cwd=setup) as process:
        wait_for(process, "epoch 4/8")
        process.kill()
    with start(*command, *settings(seed=9), cwd=setup) as process:  # a false start must cost nothing
        wait_for(process, "epoch 1/8")
        process.kill()
    resumed = step("train", *command[1:], cwd=setup).stderr
    assert "epoch 3/8" not in resumed and "epoch 8/8" in resumed


@pytest.mark.parametrize(("number", "group"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_an_interrupt_leaves_no_kaldi_process(own_smoke, number, group):
    command = ROOT / "run.sh", "--work", own_smoke, *SMOKE, *SLOW, "--stage", 2, "--stop-stage", 2
    # As in a terminal: tests started in the background inherit an ignored SIGINT.
    with start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for(process, "decode_dev: decode")
        time.sleep(1)
        assert "another run is using" in recipe(own_smoke, *SMOKE, "--stage", 2, ok=False).stderr
        (os.killpg if group else os.kill)(process.pid, number)
        message = process.stderr.read()
    assert process.returncode == 130 and "interrupted" in message and "Traceback" not in message
    assert not survivors(process.pid)


def test_an_interrupt_ends_the_jobs_of_a_queue_too(setup):
    # Like a cluster's, these jobs run where no signal of ours reaches them.
    (setup / "queue").write_text('#!/bin/bash\nshift; setsid "$@" & echo $! >>sessions; wait $!\n')
    (setup / "queue").chmod(0o755)
    command = ROOT / "steps_py/decode.py", "--best-path", "--cmd", "./queue", "--nj", 1, *SLOW
    with start(*command, "exp/gmm/graph", "data/train", "exp/gmm/decode", cwd=setup) as process:
        log = setup / "exp/gmm/decode/log/decode.1.log"
        while process.poll() is None and not (log.exists() and "\nLOG (decode-faster" in log.read_text()):
            time.sleep(0.05)
        process.terminate()
        assert "interrupted" in process.stderr.read()
    assert not survivors(int((setup / "sessions").read_text()))


def test_two_trainings_in_one_directory_take_turns(setup):
    command = ROOT / "steps_py/train.py", *TINY, *TRAIN, "net"
    with start(*command, cwd=setup) as first, start(*command, cwd=setup) as second:
        output = first.stderr.read() + second.stderr.read()
    assert first.returncode == second.returncode == 0 and output.count("epoch 3/3") == 1


@pytest.mark.parametrize("kib", [100, 3000])
def test_a_full_disk_is_an_error_and_a_rerun_recovers(smoke, sample, tmp_path, kib):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kib * 1024,) * 2)

    options = "--corpus", sample, *SMOKE, "--stop-stage", 4
    with start(ROOT / "run.sh", "--work", tmp_path, *options, preexec_fn=limit) as process:
        message = process.stderr.read()
    assert process.returncode == 1 and "error: " in message and "Traceback" not in message
    recipe(tmp_path, *options)
    assert (tmp_path / "exp/dbn/model.safetensors").read_bytes() == (smoke / "exp/dbn/model.safetensors").read_bytes()


def test_dying_at_any_point_of_publishing_never_passes_for_done(tmp_path, monkeypatch):
    def version(text):
        def make(work):
            for name in "a", "b", text:
                (work.out / name).write_text(text)

        return Step("x", tmp_path / "out", lambda: {"text": text}, make)

    def dying(function):
        def call(*arguments, **options):
            if next(calls) == fatal:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    for fatal in count():  # noqa: B007 (read by `dying`)
        version("old").run(CPU)
        (tmp_path / "out/theirs").write_text("kept")
        calls = count()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for owner, name in (Path, "replace"), (Path, "unlink"), (stamps, "write_json"):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            version("new").run(CPU)
            break
        for text in "old", "new":
            assert (
                version(text).why_stale() or tree(tmp_path / "out")["a"] == tree(tmp_path / "out")["b"] == text.encode()
            )
        version("new").run(CPU)
        files = {name: content for name, content in tree(tmp_path / "out").items() if "." not in name}
        assert files == {"a": b"new", "b": b"new", "new": b"new", "theirs": b"kept"}
    assert fatal > 10
