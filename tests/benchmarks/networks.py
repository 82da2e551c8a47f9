"""The rows for networks: against Kaldi nnet1, stock PyTorch and the matrix products alone."""

import re

import numpy as np

import stock_torch
from bench import Bench, show
from sparse_dropout import config
from sparse_dropout.kaldi.archives import write_matrices
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.features import Features, Pipeline
from sparse_dropout.nnet.devices import choose_device
from sparse_dropout.stamps import Resources, temporary_work


class Networks(Bench):
    def __init__(self, args, scratch):
        super().__init__(args, scratch)
        self.config = config.load([], args.set)
        self.device = choose_device("auto")
        self.gpu = "yes" if self.device.type == "cuda" else "no"
        self.settings = [word for setting in args.set for word in ("--set", setting)]

    def prepare_networks(self):
        """The same prepared features for everyone, and nnet1's networks."""
        if (self.dir / "some").exists():
            return
        for name, count in ("some", self.args.utterances or (None if self.gpu == "yes" else 80)), ("one", 1):
            self.subset("train", name, count)
            with temporary_work(Resources()) as work, (self.dir / f"{name}.ark").open("wb") as file:
                matrices = dict(Features(DataDir(self.dir / name), Pipeline.of_gmm(self.ali), self.ali).read(work))
                frames = np.concatenate(list(matrices.values()))
                write_matrices(file, ((key, matrix / frames.std(0)) for key, matrix in matrices.items()))
            self.run("copy-feats ark:{0}.ark ark,scp:$PWD/{0}/feats.ark,{0}/feats.scp; rm {0}/cmvn.scp", name)
            if name == "some":
                self.frames, self.dim = frames.shape
        self.pdfs = int(re.search(r"pdfs (\d+)", self.run("am-info {}/final.mdl", self.ali)[1])[1])
        shape = self.config.network
        self.sizes = shape.sizes(self.dim, self.pdfs)

        def dims(a, b):
            return f"<InputDim> {a} <OutputDim> {b}"

        layers = []
        for a, b in zip(self.sizes, self.sizes[1:], strict=False):
            layers += [f"<AffineTransform> {dims(a, b)} <BiasMean> -2 <ParamStddev> 0.05", f"<Sigmoid> {dims(b, b)}"]
        splice = (
            f"<Splice> {dims(self.dim, self.sizes[0])} <BuildVector> -{shape.context}:{shape.context} </BuildVector>"
        )
        rbm = f"<Rbm> {dims(*self.sizes[1:2] * 2)} <VisibleType> bern <HiddenType> bern <ParamStddev> 0.01"
        softmax = f"<Softmax> {dims(self.pdfs, self.pdfs)}"
        for name, lines in {
            "splice": [splice],
            "below": [splice, *layers[:2]],
            "rbm": [rbm],
            "dnn": [*layers[:-1], softmax],
        }.items():
            (self.dir / "proto").write_text("\n".join(lines) + "\n")
            self.run("nnet-initialize proto {}.nnet", name)
        self.run(
            "cat {0}/ali.*.gz | gunzip | ali-to-pdf {0}/final.mdl ark:- ark:- | ali-to-post ark:- ark:post", self.ali
        )

    def train(self):
        script = "train.py {} --set finetune.max_epochs=2 --dbn dbn some one {} {} {} net"
        self.pretrain("dbn")
        self.run(script, self.settings, self.lang, self.ali, self.ali)

    def pretrain(self, target, *options):
        self.prepare_networks()
        epochs = [f"--set=pretrain.{kind}_epochs={1 + (self.gpu == 'yes')}" for kind in ("gaussian", "binary")]
        self.run("pretrain_dbn.py {} some {}", [*self.settings, *epochs, *options], target)

    def nnet1_speed(self, script, *values):
        """By its own clock, which starts after it has loaded the network."""
        return float(re.findall(r"(?:fps|processing ?)([\d.e+]+)", self.run(script, *values)[1])[-1])

    def compare(self, work, one_round):
        show(work, "frames/s", [one_round() for _ in range(self.args.rounds)])

    def finetune(self):
        batch = self.config.finetune.batch_size
        script = "nnet-train-frmshuff --use-gpu={} --minibatch-size={} --learn-rate=0.001 --momentum=0.2 "
        script += "--feature-transform=splice.nnet ark:some.ark ark:post dnn.nnet out.nnet"

        def one_round():
            self.run("rm -rf net")
            self.train()
            return self.speed("net", "epochs"), {
                "matrix products alone": stock_torch.finetuning_limit(self.sizes, batch, self.device),
                "stock PyTorch": stock_torch.finetuning(self.sizes, batch, self.device),
                "nnet1, no dropout": self.nnet1_speed(script, self.gpu, batch),
            }

        self.compare("Fine-tuning", one_round)

    def rbm(self):
        batch = self.config.pretrain.batch_size
        script = "rbm-train-cd1-frmshuff --use-gpu={} --minibatch-size={} --learn-rate=0.01 --momentum=0.5 "
        script += "--feature-transform=below.nnet rbm.nnet ark:some.ark out.nnet"

        def one_round():
            self.run("rm -rf rbms")
            self.pretrain("rbms", "--set=network.hidden_layers=2")
            return self.speed("rbms", "layers", 1), {
                "matrix products alone": stock_torch.rbm_limit(*self.sizes[:2], batch, self.device),
                "nnet1": self.nnet1_speed(script, self.gpu, batch),
            }

        self.compare("Second RBM", one_round)

    def forward(self):
        self.train()
        theirs = f"nnet-forward --use-gpu={self.gpu} --feature-transform=splice.nnet dnn.nnet ark:{{}}.ark ark:out.ark"

        def speed(script):  # one utterance shows the start-up, which is set aside
            return self.frames / (self.run(script, "some")[0] - self.run(script, "one")[0])

        ours = "forward.py net {} ark:out.ark"
        self.compare("Forward", lambda: (speed(ours), {"nnet-forward": speed(theirs)}))

    def export(self):
        self.train()
        show("Export to nnet3", "s", [(self.run("export_nnet3.py net nnet3_of_net")[0], {})])
