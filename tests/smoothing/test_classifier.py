"""The wrapper that every scheme and model reads a torch module through."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from smoothing.paper_networks import Apply
from torch import nn

from optimal_smoothing.classifier import Classifier, as_labels
from optimal_smoothing.errors import SmoothingError, SmoothingWarning

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*:DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
BATCH = torch.linspace(-2, 2, 14).reshape(7, 2)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Dropout(0.5), nn.Tanh(), nn.Linear(5, 3))


def test_a_model_in_train_mode_gives_the_eval_result_and_is_left_as_it_was(net):
    net[3].eval()
    state, expected = copy.deepcopy(net.state_dict()), copy.deepcopy(net).eval()(BATCH).softmax(1)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(Classifier(net).probabilities, [BATCH] * 50):
            assert torch.equal(result, expected)
    assert [layer.training for layer in net] == [True, True, True, False, True]
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())


FORMS = {
    "eager": lambda net: net,
    "scripted": torch.jit.script,
    "traced": lambda net: torch.jit.trace(net, BATCH, check_trace=False),
    "exported for batches of 3": lambda net: torch.export.export(net, (BATCH[:3],)).module(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("float64", [False, True])
def test_every_form_of_a_module_gives_the_same_probabilities(net, form, float64):
    module = FORMS[form](net.eval())
    result = Classifier(module, float64=float64).probabilities(BATCH)
    assert result.dtype == (torch.float64 if float64 else torch.float32)
    assert torch.allclose(result.float(), net(BATCH).softmax(1), atol=1e-6)
    assert all(p.dtype == torch.float32 and p.requires_grad for p in module.parameters())


@pytest.mark.parametrize("form", ["traced", "exported for batches of 3"])
def test_a_graph_recorded_in_train_mode_is_refused(net, form):
    with pytest.raises(SmoothingError, match="train mode"):
        Classifier(FORMS[form](net))


def test_a_scripted_module_in_train_mode_works_and_pickles(net):
    classifier = pickle.loads(pickle.dumps(Classifier(torch.jit.script(net))))
    assert torch.allclose(classifier.scores(BATCH), net.eval()(BATCH), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "outputs"),
    [
        (lambda x: x[:, :1], "logits"),
        (lambda x: x[:, 0], "logits"),
        (lambda x: x[:, 0].sigmoid(), "probabilities"),
    ],
)
def test_one_output_means_two_classes(function, outputs):
    classifier = Classifier(Apply(function), outputs)
    assert torch.allclose(classifier.probabilities(BATCH)[:, 1], BATCH[:, 0].sigmoid())
    assert classifier.classes(BATCH).tolist() == (BATCH[:, 0] > 0).tolist()


@pytest.mark.parametrize(
    ("module", "outputs", "message"),
    [
        (Apply(torch.log), "logits", "NaN"),
        (Apply(lambda x: x * torch.nan), "probabilities", "NaN"),
        (nn.Identity(), "probabilities", 'outputs="logits"'),
        (nn.Identity(), "scores", "outputs must be"),
        (Apply(lambda x: (x, x)), "logits", "not tuple"),
        (Apply(lambda x: x.T), "logits", "one row"),
        (nn.Linear(3, 2), "logits", r"shape \(7, 2\)"),
        (nn.BatchNorm1d(2, track_running_stats=False), "logits", "rest of its batch"),
        ({}, "logits", "torch.nn.Module"),
    ],
)
def test_a_model_that_is_no_classifier_is_refused(module, outputs, message):
    with pytest.raises(SmoothingError, match=message):
        Classifier(module, outputs).classes(BATCH)


def test_a_softmax_taken_for_logits_is_a_warning():
    with pytest.warns(SmoothingWarning, match="look like probabilities"):
        Classifier(nn.Softmax(dim=1)).classes(BATCH)


def test_a_model_that_works_in_place_does_not_change_the_batch():
    classifier, batch = Classifier(Apply(lambda x: x.div_(255))), BATCH.clone()
    for _ in range(3):
        classifier.classes(batch)
    assert torch.equal(batch, BATCH)


def test_inputs_and_labels_are_converted_and_checked(net):
    classifier = Classifier(net)
    assert classifier.tensor(np.arange(2, dtype=">u2")[::-1]).tolist() == [1.0, 0.0]
    with pytest.raises(SmoothingError, match="NaN"):
        classifier.tensor([0.0, np.nan])
    with pytest.raises(SmoothingError, match="Label 10 is not a class"):
        as_labels([3, 10], 10)
    with pytest.raises(SmoothingError, match="cannot be used"):
        Classifier(net, device="cuda:99")


def test_a_float64_copy_stays_float64_when_forward_asks_for_float32(net):
    casting = nn.Sequential(Apply(lambda x: x.float().to(torch.float32)), net)
    expected = Classifier(net, float64=True).scores(BATCH)
    assert torch.equal(Classifier(casting, float64=True).scores(BATCH), expected)
