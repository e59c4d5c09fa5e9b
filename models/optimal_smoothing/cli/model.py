"""A user's model, from a `torch.export` file, TorchScript, or a factory with its weights."""

import functools
import importlib
import io
import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import cloudpickle
import safetensors.torch
import torch
from torch import Tensor, nn

from optimal_smoothing.classifier import Classifier
from optimal_smoothing.errors import SmoothingError, first_line
from optimal_smoothing.modules import seeded_globally

_FACTORY = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d][\w.]*)")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What DataParallel and torch.compile put into the names of the module that they hold.
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:(?:module|_orig_mod)\.)+")


def load_model(name: str, weights: Path | None, device: str) -> nn.Module:
    """The module that MODEL names. A file is recognised by its content, whatever its extension."""
    Classifier(nn.Identity(), device=device)  # Refuses an unusable device before the model is blamed.
    factory = _FACTORY.fullmatch(name)
    if factory is None or Path(name).exists():
        net = _load_file(Path(name), device)
        if weights is not None:
            raise SmoothingError(f"{name} holds its own weights. --weights goes with package.module:factory.")
        return net
    net = _build(*factory.groups())
    if weights is not None:
        _load_weights(net, weights)
    return net.to(device).eval()


def load_module(name: str | None, seed: int) -> nn.Module | None:
    """The module that --module names. Its factory draws first weights under `seed`, so that runs repeat."""
    if name is None:
        return None
    if (factory := _FACTORY.fullmatch(name)) is None:
        raise SmoothingError(f"--module takes package.module:factory or file.py:factory, not {name!r}.")
    with seeded_globally(seed % 2**64, torch.device("cpu")):
        return _build(*factory.groups())


def _load_file(path: Path, device: str) -> nn.Module:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(member).name for member in archive.namelist()}
    except zipfile.BadZipFile:
        members = set()
    try:
        if members & {"archive_format", "serialized_exported_program.json"}:
            from torch.export.passes import move_to_device_pass

            return move_to_device_pass(torch.export.load(io.BytesIO(path.read_bytes())), device).module()
        if "constants.pkl" in members:
            return torch.jit.load(path, map_location=device).eval()  # type: ignore[no-untyped-call]
    except Exception as error:
        raise SmoothingError(
            f"{path} is damaged, or torch {torch.__version__} cannot read it: {first_line(error)}"
        ) from error
    if "data.pkl" in members or path.suffix == ".safetensors":
        raise SmoothingError(
            f"{path} holds weights or a pickled module, not a torch.export or TorchScript model. "
            f"For weights, name their module: package.module:factory --weights {path}."
        )
    raise SmoothingError(
        f"{path} is not a whole torch.export or TorchScript file. "
        "MODEL is one of those or package.module:factory, and comes before DATA."
    )


def _build(home: str, attribute: str) -> nn.Module:
    """Call the factory. Its module is looked for in the working folder first, as `python -m` does."""
    folder = (Path(home).parent if home.endswith(".py") else Path()).resolve()
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    known = set(sys.modules)
    try:
        module = importlib.import_module(Path(home).stem if home.endswith(".py") else home)
        factory = functools.reduce(getattr, attribute.split("."), module)
        net = factory if isinstance(factory, nn.Module) else factory()  # type: ignore[operator]
    except Exception as error:
        raise SmoothingError(
            f"The factory {home}:{attribute} failed: {type(error).__name__}: {first_line(error)}. "
            "It must be importable from this folder, and take no arguments."
        ) from error
    if not isinstance(net, nn.Module):
        raise SmoothingError(f"{home}:{attribute} returned {type(net).__name__}, not a torch.nn.Module.")
    # Workers on other machines lack the user's folder, so its code travels with the model.
    for name in set(sys.modules) - known:
        file, stem = getattr(sys.modules[name], "__file__", None), folder.joinpath(*name.split("."))
        if file in (f"{stem}.py", str(stem / "__init__.py")):
            cloudpickle.register_pickle_by_value(sys.modules[name])
    return net


def _load_weights(net: nn.Module, path: Path) -> None:
    state, own = _read_state(path), net.state_dict()
    plain = {_WRAPPERS.sub("", name): name for name in own}
    if state.keys() != own.keys() and len(plain) == len(own):
        renamed = {plain.get(_WRAPPERS.sub("", name), name): value for name, value in state.items()}
        state = renamed if len(renamed) == len(state) else state
    try:
        missing, unexpected = net.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise SmoothingError(f"{path} does not fit the model: {str(error).splitlines()[1]}") from error
    # safetensors stores a tied weight once.
    loaded = {own[name].data_ptr() for name in state.keys() & own.keys() if _is_stored(own[name])}
    missing = [name for name in missing if not (_is_stored(own[name]) and own[name].data_ptr() in loaded)]
    faults = [
        f"{what} {', '.join(names[:3])}{', ...' if names[3:] else ''}"
        for what, names in (("it lacks", missing), ("the model has no", unexpected))
        if names
    ]
    if faults:
        raise SmoothingError(f"{path} does not fit the model: {'; '.join(faults)}.")


def _is_stored(value: object) -> bool:
    return isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and value.numel() > 0


def _read_state(path: Path) -> Mapping[str, Tensor]:
    with path.open("rb") as file:
        is_safetensors = file.read(10)[8:] == b'{"'
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise SmoothingError(
            f"{path} is not a plain state dict, and loading other objects could run code. "
            "Save net.state_dict() alone."
        ) from error
    except Exception as error:
        raise SmoothingError(f"{path} is not a readable state dict: {first_line(error)}") from error
    if isinstance(state, Mapping):
        state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise SmoothingError(f"{path} holds a {type(state).__name__}, not a state dict.")
    return state
