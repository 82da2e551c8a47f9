"""Stage 7: exp/RESULTS, exp/results.json and exp/report.html."""

import shlex
from collections.abc import Callable
from dataclasses import asdict

from options import Options
from sparse_dropout.config import Config
from sparse_dropout.files import digest, read_json, write_json, write_lines
from sparse_dropout.progress import clock
from sparse_dropout.scoring import CORPUS, conventions
from sparse_dropout.stamps import Step, Work
from sparse_dropout.systems import GMM, System

STAGES = "Data", "Features", "GMM-HMM", "Alignments", "DBN", "Fine-tuning", "Hybrid decoding"
# Zheng et al.'s Table 1 (dev, test), and the figures that go with their Figure 2.
PAPER = {
    "gmm": ["34.12", "35.16"],
    "dnn": ["21.70", "23.69"],
    "dropout0.4": ["20.87", "22.91"],
    "dropout0.5": ["22.33", "23.70"],
    "sparse": ["20.39", "22.26"],
}
PAPER_MOMENTS = "mean 0.1186 and variance 0.0527 without dropout, and 0.0784 and 0.0363 with sparse dropout"


def _caveat(kind: str, config: Config) -> tuple[bool, str]:
    """Whether the paper's figures compare with ours, and why."""
    if kind != "timit":
        return False, "The paper's figures are not comparable: they are on full TIMIT, and this corpus is not."
    if any(getattr(config, name) != getattr(Config(), name) for name in ("network", "pretrain", "finetune", "noise")):
        return True, "The corpus is the paper's, but these networks' settings are not."
    return True, "The paper does not say how it scored; its GMM is close to Kaldi's with edge silences removed."


def report_step(options: Options, earlier: Callable[[], list[tuple[int, Step]]]) -> Step:
    data, exp = options.work / "data", options.work / "exp"

    def inputs() -> dict[str, object]:
        results = [digest(step.stamp) for _, step in earlier()]
        return {"results": results, "options": [options.command, asdict(options.config)]}

    def make(work: Work) -> None:
        from sparse_dropout.report import page
        from sparse_dropout.report.results import Results

        corpus = read_json(data / CORPUS)
        systems = [System(GMM, GMM, options.config), *options.systems]
        results = Results(data, exp, systems, conventions(data), options.sweep)
        names = {"timit": "TIMIT", "timit-sample": "the TIMIT sample (too small to rank systems)"}
        title = f"Phone error rates (%) on {names.get(corpus['kind']) or options.corpus and options.corpus.name}"
        command = shlex.join(options.command)
        write_lines(work.out / "RESULTS", [results.text(title)])
        run = {"corpus": corpus["kind"], "command": command, "config": asdict(options.config)}
        write_json(work.out / "results.json", {**results.to_json(), **run})

        seconds = [sum(step.record()["seconds"] for n, step in earlier() if n == stage) for stage in range(len(STAGES))]
        comparable, caveat = _caveat(corpus["kind"], options.config)
        facts = {"title": title, "command": command, "comparable": comparable, "caveat": caveat}
        facts |= {"times": [[f"{n} {name}", clock(seconds[n])] for n, name in enumerate(STAGES)]}
        facts |= {"paper": PAPER, "paper_moments": PAPER_MOMENTS}
        write_lines(work.out / "report.html", [page.render(work, results, options.config, exp / "gmm_ali_dev", facts)])

    return Step("report", exp, inputs, make, guest=True)
