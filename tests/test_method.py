"""The method itself: the dropout rule, back-propagation, CD-1 and the schedules."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparse_dropout import SparseDropout
from sparse_dropout.config import Config, Dropout, Noise, Shape
from sparse_dropout.nnet import plain
from sparse_dropout.nnet.finetune import FinetuneCourse
from sparse_dropout.nnet.frames import Chunk, uniform
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.plain import FinetuneStep, Rbm, RbmStep
from sparse_dropout.nnet.pretrain import RbmCourse

Z = torch.tensor([-4.0, -1.0, 0.0, 0.5, 2.0, 5.0])
RULES = [SparseDropout(1.2), SparseDropout(4), SparseDropout(0, 0.4), SparseDropout(2, activation="relu")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("gamma", [0.12, 1.2, 4])
def test_drop_rates_are_gamma_y_one_minus_y(gamma):
    y, out = Z.sigmoid(), SparseDropout(gamma)(Z.expand(200_000, -1))
    assert torch.allclose((out == 0).float().mean(0), gamma * y * (1 - y), atol=0.004)
    assert torch.allclose(out, y * (out != 0)), "kept units are not rescaled"


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_evaluation_gives_the_expectation_of_training(rule):
    mean = rule.train()(Z.expand(400_000, -1)).mean(0)
    assert torch.allclose(rule.eval()(Z), mean, atol=0.006)
    assert not torch.allclose(rule(Z), rule.activate(Z), atol=0.02)


@pytest.mark.parametrize("arguments", [(4.1,), (-1,), (1.2, 0.4), (0, 1), (1, 0, "tanh")])
def test_impossible_rules_are_refused(arguments):
    with pytest.raises(ValueError):
        SparseDropout(*arguments)


def test_our_noise_is_uniform_and_independent():
    noise = uniform(torch.empty(100_001, 3))
    assert 0 < noise.min() < 0.001 and 0.999 < noise.max() < 1
    assert torch.allclose(torch.histc(noise, 10, 0, 1) / noise.numel(), torch.tensor(0.1), atol=0.003)
    assert torch.allclose(torch.corrcoef(noise.T), torch.eye(3), atol=0.015)


@pytest.mark.parametrize("adam", [False, True])
@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("dropout", [Dropout(0.0), Dropout(0.0, 0.4), Dropout(1.2)], ids=str)
def test_the_plain_step_is_autograd_on_the_public_module(monkeypatch, dropout, activation, adam):
    ours = Network(Shape(2, 9, activation, context=0), dropout, 7, 5).double()
    theirs = copy.deepcopy(ours).train()
    inputs, labels = torch.randn(3, 16, 7).double(), torch.randint(5, (3, 16))
    monkeypatch.setattr(plain, "uniform", lambda y: torch.rand(y.shape).double())
    decay = 0.3 * adam

    torch.manual_seed(1)
    schedule = torch.tensor([[0.01, 0.2, n] for n in (1, 2, 3)], dtype=torch.float64)
    loss = FinetuneStep(ours.requires_grad_(False), adam, decay)(inputs, labels, schedule)

    torch.manual_seed(1)
    groups = [{"params": [x.weight for x in theirs.linears], "weight_decay": decay}]
    groups += [{"params": [x.bias for x in theirs.linears], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.01, (0.2, 0.999)) if adam else torch.optim.SGD(groups, 0.01, 0.2)
    for batch, targets in zip(inputs, labels, strict=True):
        optimizer.zero_grad()
        each = torch.nn.functional.cross_entropy(theirs.logits(batch), targets, reduction="sum")
        each.backward()
        optimizer.step()
        loss -= each.detach()
    assert abs(loss) < 1e-9
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("gaussian", [True, False])
def test_cd1_matches_a_worked_case(monkeypatch, gaussian):
    def sigmoid(x):
        return 1 / (1 + math.exp(-x))

    rbm = Rbm(2, 1, gaussian, torch.Generator()).requires_grad_(False)
    rbm.weight[:] = torch.tensor([[1.0, -2.0]])
    monkeypatch.setattr(plain, "uniform", lambda y: torch.full_like(y, 0.5))
    loss = RbmStep(rbm)(torch.tensor([[[1.0, 0.0]]]), None, torch.tensor([[0.1, 0.5, 1]]))

    h0 = sigmoid(1)  # above 0.5, so the hidden unit is sampled as 1
    v1 = [1, -2] if gaussian else [sigmoid(1), sigmoid(-2)]
    h1 = sigmoid(v1[0] - 2 * v1[1])
    assert rbm.weight[0].tolist() == pytest.approx([1 + 0.1 * (h0 - h1 * v1[0]), -2 - 0.1 * h1 * v1[1]])
    assert rbm.bias.item() == pytest.approx(0.1 * (h0 - h1))
    assert rbm.visible_bias.tolist() == pytest.approx([0.1 * (1 - v1[0]), -0.1 * v1[1]])
    assert loss.item() == pytest.approx((1 - v1[0]) ** 2 + v1[1] ** 2)


@pytest.mark.parametrize(
    ("gaussian", "units", "epochs", "first", "last"),
    [
        (False, 2048, 30, 0.08, 0.01),
        (False, 4096, 30, 0.04, 0.005),
        (True, 2048, 60, 0.004, 0.0005),
        (True, 4096, 60, 0.002, 0.00025),
    ],
)
def test_rbm_schedules(gaussian, units, epochs, first, last):
    course = RbmCourse(Rbm(3, units, gaussian, torch.Generator()), [], Config())
    rates, momenta = course.schedule([], np.array([epochs / 100, epochs / 2, epochs]), 4000)
    assert course.epochs == epochs
    assert rates * 256 == pytest.approx([0.99 * first + 0.01 * last, (first + last) / 2, last])
    assert momenta == pytest.approx([0.504, 0.7, 0.9])


def test_the_rate_warms_up_then_falls_after_each_poor_epoch():
    course = FinetuneCourse("", Network(Shape(1, 4), Dropout(), 3, 5), None, Config(), 3)
    assert course.schedule([], np.array([0.25, 1]), 100)[0] == pytest.approx([0.004, 0.016])
    assert course.schedule([], np.array([1.0, 2]), 2)[0] == pytest.approx([0.008, 0.016]), "a step for each unit"
    history = [{"accuracy": accuracy} for accuracy in (40, 45, 45.05, 44, 46)]
    rates, momenta = course.schedule(history, np.array([5.5]), 100)
    assert (rates[0], momenta[0]) == pytest.approx((0.016 * 0.9**2, 0.2))


@pytest.mark.parametrize(("units", "rate"), [(256, 0.016), (2048, 0.016), (4096, 0.008)])
def test_a_layer_wider_than_the_papers_gets_a_lower_rate(units, rate):
    course = FinetuneCourse("", Network(Shape(1, units), Dropout(), 3, 5), None, Config(), 3)
    assert course.schedule([], np.array([2.0]), 5000)[0] == pytest.approx([rate])


def test_windows_repeat_edges_and_stay_inside_their_utterance():
    chunk = Chunk.of(torch.arange(5.0)[:, None], [3, 2])
    windows = chunk.windows(torch.arange(5), torch.tensor([-2, 0, 1])).squeeze(2)
    assert windows.tolist() == [[0, 0, 1], [0, 1, 2], [0, 2, 2], [3, 3, 4], [3, 4, 4]]


@pytest.mark.parametrize("kind", ["input_dropout", "stretch", "mix"])
def test_input_noise_is_unbiased(kind):
    chunk = Chunk.of(torch.linspace(0, 1, 101)[:, None] * torch.tensor([1, -1, 0.5, 2]), [101])
    frames, offsets = torch.full((160_000,), 50), torch.tensor([-20, 0, 20])
    clean = chunk.noisy_windows(frames[:1], offsets, Noise(), 2)
    noisy = chunk.noisy_windows(frames, offsets, replace(Noise(), **{kind: 0.2}), 2)
    assert torch.allclose(noisy.mean(0), clean, atol=0.01)
    assert noisy.std(0).max() > 0.04


def test_an_unseen_pdf_has_a_finite_prior():
    network = Network(Shape(1, 4), Dropout(), 3, 3)
    network.set_priors(torch.tensor([7, 0, 1]))
    assert network.log_priors.exp().tolist() == pytest.approx([7.5 / 9.5, 0.5 / 9.5, 1.5 / 9.5])
