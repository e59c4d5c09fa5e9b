"""Lipschitz bounds are true bounds, and whatever cannot be bounded is refused by name."""

import math

import numpy as np
import pytest
import torch
from smoothing.paper_networks import Apply, linear
from torch import nn
from torch.nn import functional

import optimal_smoothing as osm
import pyomo_sip as sip

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
DUAL = {1: math.inf, 2: 2, math.inf: 1}


@pytest.mark.parametrize(("norm", "expected"), [(1, 4), (2, 5), (math.inf, 7), ("inf", 7)])
def test_one_linear_layer_is_bounded_exactly(norm, expected):
    bounds = osm.lipschitz_bounds(linear([[3, 4]]), 2, norm)
    assert bounds.outputs == pytest.approx([expected])
    assert bounds.probabilities == pytest.approx([expected / 4] * 2)


def test_what_all_logits_share_does_not_count():
    bounds = osm.lipschitz_bounds(linear([[100, 1], [100, -1]]), 2)
    assert bounds.probabilities == pytest.approx([0.5, 0.5])


def test_scaling_inside_forward_a_subclass_or_a_hook_is_seen():
    class Steep(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 10

    steep, hooked, inner = Steep(2, 1), linear([[3, 4]]), linear([[3, 4]])
    steep.load_state_dict(inner.state_dict())
    hooked.register_forward_hook(lambda layer, x, out: 10 * out)
    for net in (steep, hooked, nn.Sequential(Apply(lambda x: x.div_(0.1)), inner)):
        assert osm.lipschitz_bounds(net, 2).outputs == pytest.approx([50])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect")
        self.norm, self.last = nn.BatchNorm2d(2), nn.Linear(16, 3)
        self.norm.running_var.fill_(0.01)

    def forward(self, x):
        h = self.norm(self.first((x - 0.5) / 0.2))
        h += x
        h = functional.relu(h, inplace=True)
        h = torch.cat([functional.max_pool2d(h, 3, 1), functional.adaptive_avg_pool2d(h, 2)], dim=1)
        return functional.log_softmax(self.last(h.view(h.size(0), -1)), dim=1)


def steepest_gradients(function, shape, norm):
    """The largest gradient of each output over random inputs of many sizes: a lower bound."""
    x = torch.randn(3000, *shape) * torch.logspace(-2, 1, 3000).reshape(-1, *[1] * len(shape))
    values = function(x.requires_grad_())
    gradients = [torch.autograd.grad(column.sum(), x, retain_graph=True)[0] for column in values.T]
    return np.array([float(g.flatten(1).norm(DUAL[norm], dim=1).max()) for g in gradients])


NETWORKS = {
    "residual": (Residual, (1, 4, 4)),
    "dense": (lambda: nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Dropout(), nn.Linear(4, 3)), (3,)),
    "strided": (
        lambda: nn.Sequential(nn.Conv1d(2, 2, 3, 2, groups=2), nn.SELU(), nn.Flatten(), nn.Linear(6, 2)),
        (2, 7),
    ),
    "transposed": (
        lambda: nn.Sequential(nn.ConvTranspose2d(1, 1, 2), nn.AvgPool2d(2, 1), nn.Flatten()),
        (1, 2, 2),
    ),
    "copies": (lambda: nn.Sequential(Apply(lambda x: x[:, [0, 0, 0, 1]]), linear([[1, 1, 1, 0]] * 2)), (2,)),
    "broadcast": (
        lambda: nn.Sequential(Apply(lambda x: x + torch.ones(4)), linear([[1] * 4, [0] * 4])),
        (1,),
    ),
    "overlap": (lambda: nn.Sequential(nn.MaxPool1d(2, 1), nn.Flatten(), linear([[1, 1], [0, 0]])), (1, 3)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_no_gradient_exceeds_the_bounds(name):
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    net = build().eval()
    for norm in DUAL:
        bounds = osm.lipschitz_bounds(net, shape, norm)
        seen = steepest_gradients(net, shape, norm)
        assert np.all(seen <= bounds.outputs * (1 + 1e-5))
        assert bounds.outputs.max() <= 40 * seen.max()
        seen = steepest_gradients(lambda x: net(x).softmax(1), shape, norm)
        assert np.all(seen <= bounds.probabilities * (1 + 1e-5))


ACTIVATIONS = [nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Hardswish()]
ACTIVATIONS += [
    nn.Hardsigmoid(),
    nn.LeakyReLU(-3.0),
    nn.PReLU(init=2.0),
    nn.ELU(2.0),
    nn.SELU(),
    nn.CELU(2.0),
]
ACTIVATIONS += [nn.Softplus(3.0), nn.ReLU6(), nn.LogSigmoid()]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_an_activation_is_bounded_by_its_greatest_slope(activation):
    x = torch.linspace(-8, 8, 32_000)[:, None].requires_grad_()
    slope = float(torch.autograd.grad(activation(x).sum(), x)[0].abs().max())
    assert slope - 1e-6 <= osm.lipschitz_bounds(activation, 1).outputs[0] <= 1.01 * slope


def test_scripted_exported_and_softmax_forms_have_the_bound_of_the_plain_module():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 3))
    expected = osm.lipschitz_bounds(net, 2).probabilities
    for form in (torch.jit.script(net), torch.export.export(net, (torch.zeros(1, 2),)).module()):
        assert osm.lipschitz_bounds(form, 2).probabilities == pytest.approx(expected)
    with_softmax = osm.lipschitz_bounds(nn.Sequential(net, nn.Softmax(1)), 2, outputs="probabilities")
    assert with_softmax.probabilities == pytest.approx(expected)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.LayerNorm(2), r"layer '1' \(LayerNorm\)"),
        (nn.Hardshrink(), r"layer '1' \(Hardshrink\)"),
        (nn.Softplus(threshold=1.0), r"layer '1' \(Softplus\)"),
        (Apply(lambda x: x * x), "'mul' in layer '1'"),
        (Apply(lambda x: 1 / x), "'reciprocal'"),
        (Apply(lambda x: x.long().double()), "'_to_copy'"),
        (Apply(lambda x: x + torch.randn(2)), "random numbers"),
        (Apply(lambda x: x if x.sum() > 0 else 9 * x), "forward.. of Sequential .* branches"),
        (Apply(lambda x: torch.from_numpy(9 * x.detach().numpy())), "out of torch"),
        (Apply(lambda x: x - x.mean(dim=0)), "depends on its batch"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(layer, message):
    with pytest.raises(osm.SmoothingError, match=f"{message}.*lipschitz="):
        osm.lipschitz_bounds(nn.Sequential(nn.Linear(2, 2), layer), 2)


def test_bounds_for_another_reading_of_the_outputs_or_another_shape_are_refused():
    # Read as logits, a softmax is flattened twice: those bounds would certify 0.197 where the truth is 0.1.
    net, still = nn.Sequential(linear([[0], [4]]), nn.Softmax(1)), [sip.Atoms(np.zeros((1, 1)), np.ones(1))]
    for shape, outputs in (1, "logits"), ((1,), "probabilities"):
        bounds = osm.lipschitz_bounds(net, shape, outputs=outputs)
        anchors = [[0]] if outputs == "logits" else [[[0]]]
        wrapped = net if outputs == "logits" else nn.Sequential(nn.Flatten(), net)
        with pytest.raises(osm.SmoothingError, match="same arguments"):
            osm.ShepardScheme(wrapped, anchors, still, outputs="probabilities", lipschitz=bounds)
    scheme = osm.ShepardScheme(net, [[0]], still, outputs="probabilities", lipschitz=bounds)
    assert scheme.certify([0.1]) == (1, pytest.approx(np.tanh(0.2) / 2))


def test_the_shape_and_the_norm_may_be_written_in_any_usual_way():
    for shape, norm, bound in (np.int64(2), "l1", 4), (torch.tensor([2]), "l2", 5), ([2], "linf", 7):
        assert osm.lipschitz_bounds(linear([[3, 4]]), shape, norm).outputs == pytest.approx([bound])
