"""Files that hold whole torch modules: TorchScript, torch.export, pickles and Stable-Baselines3."""

import io
import os
import pickle
import zipfile

import handmade
import joblib
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import rnnstab as rs
from rnnstab.formats import write_back

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = torch.ones(7, 2)


class Policy(nn.Module):
    def __init__(self, memory, head=None):
        super().__init__()
        self.memory, self.head = memory, head or nn.Linear(3, 2)

    def forward(self, u):
        return self.head(self.memory(u)[0])


class Stepper(Policy):
    def forward(self, u):
        h, outputs = torch.zeros(1, 3), []
        for k in range(u.shape[0]):
            h = self.memory(u[k : k + 1], h)
            outputs.append(self.head(h))
        return torch.cat(outputs)


def exported(model, path):
    torch.export.save(torch.export.export(model, (EXAMPLE,)), str(path))


def exported_before_2_8(model, path):
    exported(model, path)
    with zipfile.ZipFile(path) as archive:
        program = archive.read(next(n for n in archive.namelist() if n.endswith("/model.json")))
    torch.save(model.state_dict(), weights := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("serialized_exported_program.json", program)
        archive.writestr("serialized_state_dict.pt", weights.getvalue())


SAVERS = {
    "scripted": lambda model, path: torch.jit.script(model).save(path),
    "traced": lambda model, path: torch.jit.trace(model, EXAMPLE, check_trace=False).save(path),
    "frozen": lambda model, path: torch.jit.freeze(torch.jit.script(model)).save(path),
    "exported": exported,
    "old_export": exported_before_2_8,
    "zipped": torch.save,
    "legacy": lambda model, path: torch.save(model, path, _use_new_zipfile_serialization=False),
    "pickle": lambda model, path: path.write_bytes(pickle.dumps(model, 2)),
    "joblib": lambda model, path: joblib.dump(model, path, compress=3),
}
MODELS = {
    "relu": lambda: Policy(nn.RNN(2, 3, 2, nonlinearity="relu", dropout=0.5)),
    "gru": lambda: Policy(nn.GRU(2, 3)),
    "projected": lambda: Policy(nn.LSTM(2, 4, 2, proj_size=3)),
    "tanh_cell": lambda: Stepper(nn.RNNCell(2, 3)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.pt2"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("saver", SAVERS)
def test_a_module_opens_with_its_settings(saver, name, path, inputs, agrees):
    SAVERS[saver](model := MODELS[name]().eval(), path)
    network = rs.load(path, readout="linear0" if saver == "frozen" else "head")
    agrees(network, inputs, model(torch.tensor(inputs)).detach())
    assert "the layers follow torch's stock equations" in network.assumptions
    assert "no code around the block feeds back into it" in network.assumptions


@pytest.mark.parametrize("saver", ["scripted", "traced", "exported", "zipped"])
def test_new_weights_reach_the_runtime(saver, path, inputs, agrees, nudged):
    SAVERS[saver](MODELS["projected"]().eval(), path)
    copy = path.with_name("b.pt2")
    written = write_back(path, nudged(rs.load(path, readout="head")), copy, readout="head")
    if saver == "exported":
        model = torch.export.load(copy).module()
    else:
        model = torch.load(copy, weights_only=False) if saver == "zipped" else torch.jit.load(copy)
    agrees(written, inputs, model(torch.tensor(inputs)).detach())
    assert written.fingerprint != rs.load(path).fingerprint


@pytest.mark.parametrize("saver", ["scripted", "traced", "exported", "zipped"])
def test_a_chain_takes_the_layers_settings_from_the_file(saver, path, inputs, agrees):
    norm = nn.BatchNorm1d(4, eps=0.3)
    norm(torch.randn(9, 4) + 1)
    steps = [nn.Linear(3, 4), nn.ELU(0.5), norm, nn.Dropout(), nn.LeakyReLU(0.3), nn.Linear(4, 2)]
    model = Policy(nn.LSTM(2, 3), nn.Sequential(*steps, nn.Hardtanh(-0.4, 0.4))).eval()
    SAVERS[saver](model, path)
    agrees(rs.load(path, chain="memory,head"), inputs, model(torch.tensor(inputs)).detach())


def test_a_scripted_module_is_read_as_it_runs(path, inputs, agrees):
    model = torch.jit.script(MODELS["gru"]())
    model.memory.weight_hh_l0 = nn.Parameter(torch.ones(9, 3))
    model.save(path)
    agrees(
        rs.load(path, readout="head"), inputs, torch.jit.load(path)(torch.tensor(inputs)).detach()
    )


@pytest.mark.parametrize("saver", ["scripted", "traced", "exported", "zipped"])
def test_dropout_in_training_mode(saver, path):
    SAVERS[saver](MODELS["relu"](), path)
    if saver in ("scripted", "zipped"):
        assert "it runs in eval mode" in rs.load(path).assumptions
    else:
        with pytest.raises(rs.InputError, match="training mode"):
            rs.load(path)


def test_an_activation_that_contradicts_the_file_is_refused(path):
    torch.save({"epoch": 1, "model": MODELS["relu"]()}, path)
    with pytest.raises(rs.InputError, match="--activation does not fit"):
        rs.load(path, activation="tanh")


def doubled(module, given: tuple[torch.Tensor, torch.Tensor], h: torch.Tensor):
    return 2 * h


def test_hooks_in_a_pickled_module(path, inputs, agrees):
    model = MODELS["tanh_cell"]()
    nn.utils.weight_norm(model.memory, "weight_hh")
    prune.l1_unstructured(model.memory, "weight_ih", 0.3)
    torch.save(model, path)
    agrees(rs.load(path, readout="head"), inputs, model(torch.tensor(inputs)).detach())
    model.memory.register_forward_hook(doubled)
    torch.save(model, path)
    with pytest.raises(rs.InputError, match="memory has a hook"):
        rs.load(path)


@pytest.mark.parametrize("saver", ["scripted", "zipped"])
def test_a_quantised_module_is_refused(saver, path):
    SAVERS[saver](torch.ao.quantization.quantize_dynamic(MODELS["gru"]()), path)
    with pytest.raises(rs.InputError, match=r"quantised.*float model"):
        rs.load(path)


class Rate(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha, self.h2h = 0.25, nn.Linear(3, 3)


def test_a_hand_written_module_gives_its_numbers(path):
    torch.save(Rate(), path)
    with pytest.raises(rs.InputError, match=r"--form.*--activation.*--leak.*alpha"):
        rs.load(path, weights="h2h.weight")
    network = rs.load(path, weights="h2h.weight", form="rate", activation="relu", leak="alpha")
    assert network.leak == 0.25


class Payload:
    def __reduce__(self):
        return os.system, ("echo > ran",)


@pytest.mark.parametrize("saver", ["zipped", "legacy", "joblib"])
def test_a_module_that_would_run_a_command(saver, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = MODELS["gru"]()
    model.memory.extra = Payload()
    SAVERS[saver](model, path)
    with pytest.raises(rs.InputError, match=r"system.*Nothing was run"):
        rs.load(path)
    assert os.listdir() == [path.name]


@pytest.mark.parametrize("saver", ["scripted", "zipped"])
def test_modules_nested_too_deeply(saver, path):
    model = nn.Linear(2, 2)
    for _ in range(34):
        model = nn.Sequential(model)
    SAVERS[saver](model, path)
    with pytest.raises(rs.InputError, match="nested past the limit"):
        rs.load(path)


def test_a_module_that_holds_itself_many_times(path):
    model = nn.GRU(2, 3)
    for _ in range(25):
        model = nn.Sequential(model, model)
    torch.save(model, path)
    with pytest.raises(rs.InputError, match="past the limit"):
        rs.load(path)


def test_a_stable_baselines_zip(path, inputs, agrees, nudged):
    policy = nn.ModuleDict({"lstm_actor": nn.LSTM(2, 3), "lstm_critic": nn.LSTM(2, 3)})
    handmade.stable_baselines(path, policy)
    assert list(rs.load_all(path)) == ["lstm_actor", "lstm_critic"]
    actor = rs.load(path, layer="lstm_actor")
    agrees(actor, inputs, policy.lstm_actor(torch.tensor(inputs))[0].detach())
    written = write_back(path, nudged(actor), path.with_name("b.zip"), layer="lstm_actor")
    np.testing.assert_allclose(written.W, 0.7 * actor.W, 1e-6)
    handmade.stable_baselines(path, nn.Linear(2, 3))
    with pytest.raises(rs.InputError, match="RecurrentPPO"):
        rs.load(path)


@pytest.mark.parametrize("activation", [None, nn.ELU])
def test_the_actions_of_a_stable_baselines_policy(activation, path, inputs, agrees):
    head = nn.Sequential(nn.Linear(3, 4), (activation or nn.Tanh)())
    policy = nn.ModuleDict({"lstm_actor": nn.LSTM(2, 3), "action_net": nn.Linear(4, 1)})
    policy["mlp_extractor"] = nn.ModuleDict({"policy_net": head})
    settings = {"activation_fn": str(activation)} if activation else {}
    handmade.stable_baselines(path, policy, policy_kwargs=settings)
    chain = next(n for n in rs.load(path).notes if "lstm_actor," in n).split()[-1].rstrip(".")
    actions = policy.action_net(head(policy.lstm_actor(torch.tensor(inputs))[0]))
    agrees(rs.load(path, chain=chain), inputs, actions.detach())


@pytest.mark.parametrize("layer", ["memory", "head"])
@pytest.mark.parametrize("saver", ["scripted", "traced", "exported", "zipped"])
def test_a_bias_that_is_no_parameter_is_not_taken_for_none(saver, layer, path, inputs, agrees):
    model = MODELS["gru"]().eval()
    module = getattr(model, layer)
    for name in [name for name, _ in module.named_parameters() if "bias" in name]:
        fixed = getattr(module, name).detach()
        delattr(module, name)
        setattr(module, name, fixed)
    SAVERS[saver](model, path)
    for options in ({"readout": "head"}, {"chain": "memory,head"}):
        with pytest.raises(rs.InputError, match="bias that is"):
            rs.load(path, **options)
        agrees(rs.load(model, **options), inputs, model(torch.tensor(inputs)).detach())


@pytest.mark.parametrize("saver", ["scripted", "traced", "exported", "zipped"])
def test_layers_without_biases(saver, path, inputs, agrees):
    model = Stepper(nn.GRUCell(2, 3, bias=False), nn.Linear(3, 2, bias=False)).eval()
    SAVERS[saver](model, path)
    agrees(rs.load(path, chain="memory,head"), inputs, model(torch.tensor(inputs)).detach())


def test_a_readout_with_a_pruned_bias_is_refused():
    prune.l1_unstructured((model := MODELS["gru"]()).head, "bias", 1)
    with pytest.raises(rs.InputError, match="bias of head is computed"):
        rs.load(model.state_dict(), readout="head")


def test_batch_normalisation_in_training_mode(path):
    torch.save(Policy(nn.GRU(2, 3), nn.BatchNorm1d(3)), path)
    assert "it runs in eval mode" in rs.load(path, chain="memory,head").assumptions


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.GRU(2, 2, 2), nn.GRU(2, 2, 2)

    def forward(self, u):
        return self.second(self.first(u)[0])[0]

    @torch.jit.export
    def last(self, u):
        return self.second(u)[0]


@pytest.mark.parametrize("preserved", ["first", "last"])
def test_freezing_in_part_hides_no_layer(preserved, path):
    model = Pair().eval()
    torch.jit.freeze(torch.jit.script(model), preserved_attrs=[preserved]).save(path)
    found, wanted = (rs.load_all(source).values() for source in (path, model.state_dict()))
    assert sorted(net.fingerprint for net in found) == sorted(net.fingerprint for net in wanted)
