"""Real kills, a full disk, and two runs at once."""

import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from helpers import ROOT, SMOKE, TINY, TRAIN, env, recipe, results, settings, step

# Each run is killed as soon as it prints this.
KILLS = [
    "data: prepare", "features_train", "gmm: monophone", "gmm/decode_dev", "gmm_ali: align", "RBM 1/2, epoch 1",
    "sparse: train", "sparse, epoch 2", "sparse/decode_test", "exp: report",
]  # fmt: skip
SLOW = settings(best_path__beam=1000, best_path__lm_weights=list(range(1, 99)))


def start(*command, **options):
    streams = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True, "env": env()}
    return subprocess.Popen(list(map(str, command)), start_new_session=True, **streams | options)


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


def kill_at(text, *command, **options):
    """Kills it as it is about to put a file in place after printing `text`, however fast the machine is."""
    hook = Path(__file__).with_name("freeze")
    environ = env(FREEZE_AT=text, PYTHONPATH=f"{hook}:{ROOT / 'recipe'}")
    with start(*command, env=environ, **options) as process:
        assert wait_for(process, "frozen"), f"it never printed {text}"
        os.killpg(process.pid, signal.SIGKILL)
    assert not survivors(process.pid)


def test_killed_again_and_again_a_run_ends_as_an_undisturbed_one(smoke, sample, tmp_path):
    options = ["--corpus", sample, *SMOKE, *settings(systems="sparse")]
    for text in KILLS:
        kill_at(text, ROOT / "run.sh", "--work", tmp_path, *options)
    recipe(tmp_path, *options)
    for name in "gmm/final.mdl", "gmm_ali/ali.1.gz", "dbn/model.safetensors", "sparse/model.safetensors":
        assert (tmp_path / "exp" / name).read_bytes() == (smoke / "exp" / name).read_bytes()
    assert results(tmp_path)["systems"][-1] == results(smoke)["systems"][-1]


def test_a_rerun_continues_from_the_last_finished_epoch(setup):
    command = ROOT / "steps_py/train.py", *TINY, *settings(finetune__max_epochs=8), *TRAIN, "net"
    kill_at("epoch 4/8", *command, cwd=setup)
    kill_at("epoch 1/8", *command, *settings(seed=9), cwd=setup)  # a false start must cost nothing
    resumed = step("train", *command[1:], cwd=setup).stderr
    assert "epoch 4/8" not in resumed and "epoch 5/8" in resumed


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
        while process.poll() is None and not (log.exists() and "\nLOG (gmm-decode-faster" in log.read_text()):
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
