"""The decoding graph, HCLG.fst."""

from pathlib import Path

from ..core.files import digests, fingerprint, write_lines
from ..core.step import Work
from .jobs import run, sh
from .models import copy_files, info

GRAMMAR = "grammar_id"  # equal in graphs of one lexicon and language model, whatever their trees


def make_graph(work: Work, lang: Path, gmm: Path, out: Path) -> None:
    model, labels, clg, h = gmm / "final.mdl", work.tmp / "ilabels", work.tmp / "CLG.fst", work.tmp / "H.fst"
    tree = dict(line.split() for line in run(work, "tree", sh("tree-info {}", gmm / "tree")).splitlines())
    context = [f"--context-size={tree['context-width']}", f"--central-position={tree['central-position']}"]
    marks = out / "disambig_tid.int"
    script = (
        sh("fsttablecompose {} {} | ", lang / "L_disambig.fst", lang / "G.fst")
        + sh("fstdeterminizestar --use-log=true | fstminimizeencoded | fstpushspecial | fstcomposecontext {} ", context)
        + sh("--read-disambig-syms={} {} | fstarcsort >{}\n", lang / "phones/disambig.int", labels, clg)
        + sh("make-h-transducer --disambig-syms-out={} {} {} {} >{}\n", marks, labels, gmm / "tree", model, h)
        + sh("fsttablecompose {} {} | fstdeterminizestar --use-log=true | fstrmsymbols {} | ", h, clg, marks)
        + sh("fstrmepslocal | fstminimizeencoded | add-self-loops --self-loop-scale=0.1 {} | ", model)
        + sh("fstconvert --fst_type=const >{}", out / "HCLG.fst")
    )
    run(work, "graph", script)
    write_lines(out / "num_pdfs", [info(work, gmm)["pdfs"]])
    write_lines(out / GRAMMAR, [fingerprint(digests(lang, "L_disambig.fst", "G.fst", "words.txt"))])
    copy_files(lang, out, "words.txt", "phones.txt", *(f"phones/{path.name}" for path in lang.glob("phones/*")))
