"""Exporting a network as a native nnet3 model, which Kaldi runs with no Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Error, warn
from ..core.files import write_lines
from ..core.step import Step, Work
from ..kaldi.archives import read_matrices, write_matrices, write_matrix
from ..kaldi.features import Pipeline
from ..kaldi.jobs import run, sh
from ..kaldi.models import copy_files
from .hybrid import Hybrid, front_end_of

if TYPE_CHECKING:
    from numpy import ndarray

REACH = 64  # frames: more than any deltas or splicing look ahead
IMPULSE = 2.0**20  # large, so that an LDA's offset rounds nothing away
TOLERANCE = 0.01  # in log-likelihood
ONLINE = "online"


@dataclass(frozen=True, kw_only=True)
class Export(Step):
    model: Path

    kind = "export"

    def inputs(self) -> dict[str, object]:
        model = Hybrid(self.model)
        config = model.info.config
        foreign = {
            "an LSTM that looks both ways": config.network.kind == "lstm",
            config.features.model: config.on_encoder,
        }
        if parts := [*config.own_code.values(), *(part for part, is_used in foreign.items() if is_used)]:
            raise Error(f"{self.model} was trained with {' and '.join(parts)}, which nnet3 cannot express")
        return {"model": model.inputs(), "statistics": model.info.raw_moments}

    def make(self, work: Work) -> None:
        model = Hybrid(self.model, precision="fp32", device="cpu")
        # fMLLR comes last and differs by speaker, so nothing before it can be folded in.
        pipeline = Pipeline() if model.pipeline.fmllr else model.pipeline
        dim = model.info.dim if model.pipeline.fmllr else model.info.raw_dim
        _write_network(work, model, pipeline, dim)
        _check_outputs(work, model, pipeline, dim)
        write_lines(
            work.out / "cmvn_opts", ["--norm-means=false" if pipeline.cmvn is None else " ".join(pipeline.cmvn)]
        )
        copy_files(self.model, work.out, "tree", "phones.txt")
        if not model.pipeline.fmllr:
            _write_online(work, model)


def _write_network(work: Work, model: Hybrid, pipeline: Pipeline, dim: int) -> None:
    from ..nnet.nnet3 import Nnet3

    network, folder = model.network.requires_grad_(False), work.folder()
    restated = Nnet3(network, *_impulse_response(work, pipeline, dim))
    for name, matrix in restated.matrices.items():
        write_matrix(folder / name, matrix)
    write_lines(folder / "nnet.config", restated.lines)
    write_lines(folder / "priors", [" ".join(["[", *map(str, network.log_priors.double().exp().tolist()), "]"])])
    script = "cd {}; nnet3-init nnet.config - | nnet3-am-init {} - - | nnet3-am-adjust-priors - priors {}"
    run(work, "nnet3", sh(script, folder, model.dir / "final.mdl", work.out / "final.mdl"))


def _check_outputs(work: Work, model: Hybrid, pipeline: Pipeline, dim: int) -> None:
    """nnet/nnet3.py restates the network, which someone may have edited: run both on the same random frames."""
    import numpy as np

    edge, network = model.network.encoder.context + REACH, model.network
    probe = np.random.default_rng(0).normal(size=(2 * edge + 20, dim)).astype(np.float32)
    if pipeline == Pipeline():
        probe = probe * network.std.numpy() + network.mean.numpy()
    with (path := work.folder() / "probe.ark").open("wb") as file:
        write_matrices(file, [("probe", probe)])
    features = read_matrices(work, "probe", sh("copy-feats ark:{} ark:-", path) + pipeline.linear_stages())
    compute = sh("nnet3-compute --use-gpu=no --use-priors=true {} ark:{} ark:-", work.out / "final.mdl", path)
    ((_, ours),), ((_, theirs),) = model.outputs(features), read_matrices(work, "compute", compute)
    if not np.abs(ours - theirs)[edge:-edge].max() < TOLERANCE:
        raise Error(f"the export would not compute what {model.dir} does; has the network's code been edited?")


def _write_online(work: Work, model: Hybrid) -> None:
    """A folder of its own, because the file that turns on online CMVN would change offline decoding too."""
    online, moments = work.out / ONLINE, model.info.raw_moments
    if model.pipeline.cmvn is not None and not moments:
        warn(
            f"{model.dir} has no statistics for online CMVN, so the export is for offline use; train it again for both"
        )
        return
    copy_files(work.out, online, "final.mdl", "tree", "phones.txt", "cmvn_opts")
    write_lines(online / "conf/online_cmvn.conf", model.pipeline.cmvn or ())
    if front_end := front_end_of(model.info, model.dir):
        front_end.record_in(online)
    if model.pipeline.cmvn is not None and moments:
        frames = 10_000  # only the ratios matter
        sums, squares = (" ".join(str(frames * value) for value in row) for row in moments)
        write_lines(online / "global_cmvn.stats", [f"[ {sums} {frames}", f"{squares} 0 ]"])
        write_lines(online / "online_cmvn", [])


def _impulse_response(work: Work, pipeline: Pipeline, dim: int) -> tuple["ndarray", "ndarray"]:
    """Deltas and LDA are linear filters: measure Kaldi's own. Returns taps (offset, output, input) and a constant."""
    import numpy as np

    probes = np.zeros((dim + 1, 2 * REACH + 1, dim), dtype=np.float32)
    probes[range(dim), REACH, range(dim)] = IMPULSE
    with (path := work.folder() / "probes.ark").open("wb") as file:
        write_matrices(file, ((str(i), probe) for i, probe in enumerate(probes)))
    script = sh("copy-feats ark:{} ark:-", path) + pipeline.linear_stages()
    *responses, rest = (matrix.astype(np.float64) for _, matrix in read_matrices(work, "probe", script))
    return (np.stack(responses, axis=2) - rest[:, :, None])[::-1] / IMPULSE, rest[0]
