import torch


def Net():
    net = torch.nn.Linear(2, 2, bias=False)
    net.weight.data = torch.tensor([[-1.0, 0.0], [1.0, 0.0]])
    return net.requires_grad_(False)
