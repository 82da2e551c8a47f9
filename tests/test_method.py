"""The method itself: the dropout rule, back-propagation, CD-1 and the schedules."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparse_dropout import SparseDropout
from sparse_dropout.core.config import Config, Noise
from sparse_dropout.core.settings import load
from sparse_dropout.nnet import coin
from sparse_dropout.nnet.coin import uniform
from sparse_dropout.nnet.fast.choice import cpu_updater
from sparse_dropout.nnet.finetune import FinetuneTask, epochs_for
from sparse_dropout.nnet.frames import FrameBuffer
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.noise import disturbed, stretched
from sparse_dropout.nnet.pretrain import RbmTask
from sparse_dropout.nnet.rbm import Rbm
from sparse_dropout.nnet.updater import AutogradUpdater, Method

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


def small_network(*overrides, pdfs=5):
    config = load([], ["network.hidden_layers=1", "network.hidden_units=4", "precision=fp32", *overrides])
    return Network(config, 3, pdfs), config


def task(*overrides):
    return FinetuneTask("", *small_network(*overrides), 1000, None, 3)


def test_each_layer_has_its_own_width_and_gamma():
    mlp = small_network("network.hidden_layers=3", "network.hidden_units=[7,5,3]", "dropout.gamma=[0,1,2]")[0].encoder
    assert [layer.out_features for layer in mlp.layers] == [7, 5, 3, 5] and [rule.gamma for rule in mlp.rules] == [
        0,
        1,
        2,
    ]


def test_the_encoder_over_time_is_the_network_over_windows():
    network = small_network("network.context=2", "network.stride=3")[0].eval()
    features = torch.randn(20, 3)
    assert torch.allclose(network.encoder(features[None])[0].log_softmax(1), network(features)[6:-6], atol=1e-6)


def test_a_model_takes_arrays_and_says_what_it_wants_otherwise():
    network, features = small_network()[0].eval(), np.random.default_rng(0).normal(size=(9, 3))
    assert torch.equal(network(features), network(torch.tensor(features))) and network(features[::-1]).shape == (9, 5)
    for wrong in features[:, :2], features[0], features[None], features[:0], "a.wav":
        with pytest.raises((TypeError, ValueError), match=r"shape \(frames, 3\)"):
            network(wrong)


def test_the_length_of_training_follows_the_amount_of_data():
    settings = load([], ["finetune.max_epochs=30", "finetune.max_frames=1e7"]).finetune
    assert [epochs_for(settings, frames) for frames in (10**5, 10**6, 10**8)] == [30, 10, 2]
    assert epochs_for(Config().finetune, 10**8) == 100


@pytest.mark.parametrize("updater", [AutogradUpdater, cpu_updater])
@pytest.mark.parametrize("gaussian", [True, False])
def test_cd1_matches_a_worked_case(monkeypatch, gaussian, updater):
    def sigmoid(x):
        return 1 / (1 + math.exp(-x))

    rbm = Rbm(2, 1, gaussian)
    rbm.weight.data[:] = torch.tensor([[1.0, -2.0]])
    monkeypatch.setattr(coin, "uniform", lambda y: torch.full_like(y, 0.5))
    loss = updater(rbm, Method(1))(torch.tensor([[[1.0, 0.0]]]), None, torch.tensor([[0.1, 0.5, 1]]))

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
    each = RbmTask(Rbm(3, units, gaussian), [], Config())
    rates, momenta = each.schedule([], np.array([epochs / 100, epochs / 2, epochs]), 4000)
    assert each.epochs == epochs
    assert rates * 256 == pytest.approx([0.99 * first + 0.01 * last, (first + last) / 2, last])
    assert momenta == pytest.approx([0.504, 0.7, 0.9])


def test_the_rate_warms_up_then_falls_after_each_poor_epoch():
    each = task()
    assert each.schedule([], np.array([0.25, 1]), 100)[0] == pytest.approx([0.004, 0.016])
    assert each.schedule([], np.array([1.0, 2]), 2)[0] == pytest.approx([0.008, 0.016]), "a step for each unit"
    history = [{"accuracy": accuracy} for accuracy in (40, 45, 45.05, 44, 46)]
    rates, momenta = each.schedule(history, np.array([5.5]), 100)
    assert (rates[0], momenta[0]) == pytest.approx((0.016 * 0.9**2, 0.2))


@pytest.mark.parametrize(("units", "rate"), [(256, 0.016), (2048, 0.016), (4096, 0.008)])
def test_a_layer_wider_than_the_papers_gets_a_lower_rate(units, rate):
    each = task(f"network.hidden_units={units}")
    assert each.schedule([], np.array([2.0]), 5000)[0] == pytest.approx([rate])


def test_windows_repeat_edges_and_stay_inside_their_utterance():
    buffer = FrameBuffer.of(torch.arange(5.0)[:, None], [3, 2])
    windows = buffer.windows(torch.arange(5), torch.tensor([-2, 0, 1])).squeeze(2)
    assert windows.tolist() == [[0, 0, 1], [0, 1, 2], [0, 2, 2], [3, 3, 4], [3, 4, 4]]


@pytest.mark.parametrize("kind", ["input_dropout", "stretch", "mix"])
def test_input_noise_is_unbiased(kind):
    buffer = FrameBuffer.of(torch.linspace(0, 1, 101)[:, None] * torch.tensor([1, -1, 0.5, 2]), [101])
    frames, offsets = torch.full((160_000,), 50), torch.tensor([-20, 0, 20])
    clean, noise = buffer.windows(frames[:1], offsets), replace(Noise(), **{kind: 0.2})
    noisy = disturbed(buffer.windows(frames, stretched(offsets, len(frames), noise)), noise, 2, 16)
    assert torch.allclose(noisy.mean(0), clean, atol=0.01)
    assert noisy.std(0).max() > 0.04


def test_an_unseen_pdf_has_a_finite_prior():
    network = small_network(pdfs=3)[0]
    network.set_priors(torch.tensor([7, 0, 1]))
    assert network.log_priors.exp().tolist() == pytest.approx([7.5 / 9.5, 0.5 / 9.5, 1.5 / 9.5])
