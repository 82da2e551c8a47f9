"""What the docs say of the code, and their examples."""

import ast
import re

import pytest
import soundfile

from helpers import ROOT

PACKAGE = ROOT / "recipe/sparse_dropout"
LAYERS = "core kaldi nnet corpora report steps experiment recognizer speed commands".split()  # noqa: SIM905


def test_each_layer_imports_only_from_those_above_it():
    for layer in LAYERS:
        allowed = set(LAYERS[: LAYERS.index(layer) + 1]) - ({"kaldi"} if layer == "nnet" else set())
        for path in (PACKAGE / layer).rglob("*.py"):
            depth = len(path.relative_to(PACKAGE).parts)
            imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            assert {node.module.split(".")[0] for node in imports if node.level == depth and node.module} <= allowed, (
                path
            )


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]
    for name in re.findall(r"\b(?:conf/\w+\.toml|steps_py/\w+\.py|nnet/\w+\.py)", text):
        assert (ROOT / name).exists() or (PACKAGE / name).exists()


def test_the_python_examples_run(own_smoke, monkeypatch):
    monkeypatch.chdir(own_smoke)
    soundfile.write("a.flac", *soundfile.read("data/dev/wav/falk0_si1086.wav"))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["aligned"].text == names["result"].text and len(names["units"]) == len(names["posteriors"])
    assert names["log_likelihoods"].shape == (300, 183)
