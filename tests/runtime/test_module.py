"""The compiled module as an object: what it owns, what it refuses, and what cannot reach it."""

import copy
import io
import pickle
import warnings
import zipfile
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtviz
from compiler.base.errors import InputError
from compiler.worker import assemble
from tests.support import export, save

pytestmark = pytest.mark.filterwarnings("ignore:There is no GPU", "ignore:No complete tensor")
ALL = trtviz.Settings(min_block_size=1)
IN_PYTORCH = trtviz.Settings(min_block_size=99)
PLACES = pytest.mark.parametrize("settings", [ALL, IN_PYTORCH], ids=["engine", "pytorch"])


class Holding(nn.Module):
    """Calls ``function(self, *inputs)``. Tensors among ``parts`` become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Buffer(part) if type(part) is torch.Tensor else part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def layer(width=8):
    return Holding(lambda m, x: m.layer(x).tanh(), layer=nn.Linear(width, width))


def counter():
    return Holding(lambda m, x: m.total.add_(x).sin(), total=torch.zeros(8))


def assert_near(actual, expected):
    """With room for TF32."""
    assert_close(actual.cpu(), expected.detach(), atol=3e-3, rtol=3e-3)


def wide_model():
    def forward(m, x):
        chosen = torch.cond(x.sum() > 0, lambda: x @ m.then, lambda: x - 1)
        return m.layer(chosen) @ m.folded.t().flip(0)

    then, folded = torch.randn(2, 160, 160).div(16).unbind()
    return Holding(forward, layer=nn.Linear(160, 160), then=then.clone(), folded=folded.clone())


@PLACES
@pytest.mark.parametrize("fate", ["exported again", "cut short", "deleted"])
def test_a_module_outlives_its_file(settings, fate):
    model, x = wide_model(), torch.rand(2, 160)
    path, other = export(model, x), export(wide_model(), x)
    module = trtviz.compile(path, settings)
    if fate == "deleted":
        path.unlink()
    else:
        path.write_bytes(other.read_bytes() if fate == "exported again" else b"")
    assert_near(module(x), model(x))


def damage(path, tensor):
    data = bytearray(path.read_bytes())
    data[data.index(tensor.detach().numpy().tobytes())] ^= 1
    path.write_bytes(data)


@PLACES
@pytest.mark.parametrize("width", [8, 160])
def test_damaged_weights_are_neither_built_nor_run(settings, width, tmp_path):
    model = layer(width)
    path = export(model, torch.ones(2, width))
    with trtviz.open(path, settings, in_process=True) as session:
        session.build()  # the cache now holds the engine of the sound file
    damage(path, model.layer.weight)
    with trtviz.open(path, settings, in_process=True) as session:
        assert not any(verdict.reason for verdict in session.lowering().verdicts.values())
        for work in (session.verify, lambda: session.save(tmp_path / "built")):
            with pytest.raises(InputError, match="fails its checksum"):
                work()
    with pytest.raises(InputError, match="fails its checksum"):
        trtviz.compile(path, settings)


def test_a_slice_is_checked_with_the_rest_of_its_storage():
    rows = torch.randn(3, 100_000)
    model, x = Holding(lambda m, x: x + m.row, rows=rows, row=rows[2]), torch.ones(100_000)
    path = export(model, x)
    assert_near(trtviz.compile(path, IN_PYTORCH)(x), model(x))
    damage(path, rows[2])
    with pytest.raises(InputError, match="fails its checksum"):
        trtviz.compile(path, IN_PYTORCH)


def test_weights_with_no_checksum_are_read():
    model, x = layer(160), torch.ones(2, 160)
    path = export(model, x)
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for member in (member for member in archive.infolist() if "/weight_" in member.filename):
            data = data.replace(member.CRC.to_bytes(4, "little"), bytes(4))
    path.write_bytes(data)
    assert_near(trtviz.compile(path, ALL)(x), model(x))


def write_then_read(m, x):
    m.written.add_(x)
    return m.read.sum() + x


def sharing(views, persistent=True):
    written, read = views(torch.zeros(16))
    model = Holding(write_then_read, written=written)
    model.register_buffer("read", read, persistent=persistent)
    return model


SHARED = {
    "tied": lambda whole: (whole, whole),
    "a part": lambda whole: (whole[:8], whole),
    "the whole": lambda whole: (whole, whole[3:5]),
    "another dtype": lambda whole: (whole[:8], whole.view(torch.int32)),
    "one element": lambda whole: (whole[:8], whole[7:]),
}
APART = {
    "halves": lambda whole: (whole[:8], whole[8:]),
    "interleaved": lambda whole: (whole[::2], whole[1::2]),
    "equal": lambda whole: (whole, whole.clone()),
}


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("views", SHARED)
def test_a_written_buffer_that_shares_memory_is_refused(views, persistent):
    program = torch.export.export(sharing(SHARED[views], persistent), (torch.ones(1),))
    if (views, persistent) == ("another dtype", True) and torch.__version__ < "2.13":
        pytest.skip("this torch may not save two dtypes in one storage")
    # A file keeps no sign that a buffer is tied to one that is not persistent.
    for model in [program] if (views, persistent) == ("tied", False) else [program, save(program)]:
        with pytest.raises(InputError, match="writes to written, which shares memory with read"):
            trtviz.compile(model, ALL)


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("views", APART)
def test_buffers_that_lie_apart_are_compiled(views, persistent):
    x = torch.ones(1)
    program = torch.export.export(sharing(APART[views], persistent), (x,))
    for source in (program, save(program)):
        module, model = trtviz.compile(source, ALL), sharing(APART[views])
        for _ in range(2):
            assert_near(module(x), model(x))


def test_a_module_that_is_held_twice_keeps_one_state():
    def make():
        inner = counter()
        return Holding(lambda m, x: m.second(m.first(x)), first=inner, second=inner)

    x = torch.ones(8)
    assert_near(trtviz.compile(export(make(), x), ALL)(x), make()(x))


def test_a_write_to_a_copy_of_tied_weights_is_compiled():
    tied, x = torch.randn(4, 2), torch.ones(8)
    model = Holding(lambda m, x: m.a.t().reshape(8).mul_(x) + m.b.sum(), a=tied, b=tied)
    assert_near(trtviz.compile(export(model, x), ALL)(x), model(x))


def test_a_written_buffer_that_was_expanded_is_refused():
    model = Holding(lambda m, x: m.rows[0].add_(x) + m.rows[1], rows=torch.zeros(8).expand(2, 8))
    with pytest.raises(InputError, match="rows, whose elements share memory"):
        trtviz.compile(export(model, torch.ones(8)), ALL)


def scaling():
    return Holding(lambda m, a, b, c: (a.mul_(2) + b * c).sin())


@pytest.mark.parametrize("loaded", [False, True])
def test_a_written_input_must_not_share_memory(loaded, tmp_path):
    path = export(scaling(), *(torch.ones(8) for _ in range(3)))
    with trtviz.open(path, IN_PYTORCH, in_process=True) as session:
        session.save(tmp_path)
    module = trtviz.load(tmp_path) if loaded else trtviz.compile(path, ALL)
    whole, other = torch.rand(16), torch.rand(8)
    untouched, foreign = whole.clone(), torch.from_numpy(whole.numpy()[4:12])
    for second in (whole[:8], whole[7:15], whole[::2], foreign):
        with pytest.raises(InputError, match="which shares memory with"):
            module(whole[:8], second, other)
    assert_close(whole, untouched)
    for views in (APART["halves"], APART["interleaved"]):
        (a, b), (c, d) = views(whole), views(untouched)
        assert_near(module(a, b, b), scaling()(c, d, d))
        assert_near(whole, untouched)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("writes", [False, True])
def test_inputs_that_export_took_for_one_must_be_one(writes, loaded, tmp_path):
    model = Holding(lambda m, a, b: (a.mul_(2) if writes else a * 2) - b.sin())
    example = torch.ones(8)
    path = export(model, example, example)
    with trtviz.open(path, IN_PYTORCH, in_process=True) as session:
        session.save(tmp_path)
    module = trtviz.load(tmp_path) if loaded else trtviz.compile(path, ALL)
    x = torch.rand(8)
    y = x.clone()
    assert_near(module(x, x if writes else y), model(y, y))
    with pytest.raises(InputError, match="one tensor for both"):
        module(x, x.clone() if writes else x + 1)


def test_an_input_that_the_model_ignores_may_be_any():
    module = trtviz.compile(export(lambda a, b: a.sin(), torch.ones(8), torch.ones(8)), ALL)
    x = torch.rand(8)
    assert_near(module(x, x + 1), x.sin())


def test_verify_does_not_pass_example_inputs_that_a_call_would_refuse():
    whole = torch.rand(9)
    path = export(scaling(), whole[:8], whole[1:], torch.rand(8))
    with pytest.raises(InputError, match="shares memory"):
        trtviz.verify(trtviz.open(path, ALL, in_process=True))


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "autocast": lambda: torch.autocast("cuda" if torch.cuda.is_available() else "cpu"),
    "inference": torch.inference_mode,
    "no grad": torch.no_grad,
    "default dtype": lambda: default_dtype(torch.float64),
    "default device": lambda: torch.device("meta"),
}


def sensitive():
    """With a product, floats made from integers, a folded constant and a written buffer."""

    def forward(m, x, counts):
        m.total.add_(m.layer(x).sum(0) * (torch.arange(8) / 7))
        return m.total.tanh(), counts / 3

    torch.manual_seed(0)
    return Holding(forward, layer=nn.Linear(8, 8), total=torch.zeros(8))


@PLACES
@pytest.mark.parametrize("mode", MODES)
def test_the_modes_of_the_caller_do_not_reach_the_module(settings, mode):
    inputs = torch.randn(4, 8), torch.arange(4)
    program, model = torch.export.export(sensitive(), inputs), sensitive()
    with MODES[mode]():
        module = trtviz.compile(program, settings)
        first = module(*inputs)
        with trtviz.open(program, settings, in_process=True) as session:
            assert session.verify().passed
    for results in (first, module(*inputs)):
        for actual, expected in zip(results, model(*inputs), strict=True):
            assert_near(actual, expected)


def test_the_modes_of_the_caller_are_back_after_a_call_that_fails():
    module = trtviz.compile(export(layer(), torch.ones(8)), IN_PYTORCH)
    with default_dtype(torch.float64), torch.autocast("cpu"), torch.device("meta"):
        with pytest.raises(InputError):
            module(torch.ones(3))
        assert torch.is_autocast_enabled("cpu")
        assert (torch.ones(1).dtype, torch.ones(1).is_meta) == (torch.float64, True)


def test_the_default_dtype_of_the_export_holds():
    with default_dtype(torch.float64):
        path, expected = export(lambda n: n / 3, torch.arange(4)), torch.arange(4) / 3
    assert_close(trtviz.compile(path, ALL)(torch.arange(4)).cpu(), expected)


def test_no_result_requires_grad():
    module = trtviz.compile(export(lambda x: (x, x.t(), x.sin()), torch.ones(2, 2)), IN_PYTORCH)
    assert not any(y.requires_grad for y in module(torch.ones(2, 2, requires_grad=True)))


REFUSED = {
    "half": (lambda m: m.half(), "cannot be cast"),
    "to a dtype": (lambda m: m.to(torch.float64), "cannot be cast"),
    "to a device": (lambda m: m.to("meta"), "stays on"),
    "the other device": (lambda m: m.cpu() if torch.cuda.is_available() else m.cuda(), "stays on"),
    "train": (lambda m: m.train(), "evaluation mode built in"),
    "pickle": (pickle.dumps, "cannot be pickled"),
    "save": (lambda m: torch.save(m, io.BytesIO()), "cannot be pickled"),
}


@pytest.mark.parametrize("nested", [False, True])
def test_a_request_changes_nothing_or_is_refused(nested):
    model, x = layer(), torch.ones(2, 8)
    module = trtviz.compile(export(model, x), ALL)
    asked = nn.Sequential(module) if nested else module
    for request, cause in REFUSED.values():
        with pytest.raises(InputError, match=cause):
            request(asked)
    weights = (nn.Sequential(model) if nested else model).state_dict()
    with pytest.raises(InputError, match="built in"):
        asked.load_state_dict(weights, strict=False)
    with pytest.raises(InputError, match="no gradients"):
        module.requires_grad_()
    asked.load_state_dict(asked.state_dict())
    assert asked.float().to(module.device, torch.float32).eval().requires_grad_(False) is asked
    assert not module.training
    assert_near(asked(x), model(x))


def test_casts_go_by_the_exported_weights():
    x = torch.ones(2, 8)
    trtviz.compile(export(layer(), x), ALL.replace(precision="fp16")).float()
    halved = Holding(lambda m, x: m.layer(x.half()).float(), layer=nn.Linear(8, 8).half())
    module = trtviz.compile(export(halved, x), IN_PYTORCH).half()
    with pytest.raises(InputError):
        module.float()


@pytest.mark.parametrize("kind", [nn.Dropout, lambda: nn.BatchNorm1d(8)])
def test_a_model_exported_in_training_mode_cannot_leave_it(kind, tmp_path):
    model, x = nn.Sequential(kind(), nn.Tanh()), torch.randn(4, 8)
    path = export(model.train(), x)
    trtviz.open(path, IN_PYTORCH, in_process=True).save(tmp_path)
    for module in (trtviz.compile(path, ALL), trtviz.load(tmp_path)):
        assert module.train() is module
        with pytest.raises(InputError, match="training mode built in"):
            module.eval()
    trtviz.compile(export(model.eval(), x), ALL).eval()


def test_a_deep_copy_has_its_own_state():
    x = torch.ones(8)
    module = trtviz.compile(export(counter(), x), ALL)
    module(x)
    with torch.inference_mode():
        twin = copy.deepcopy(nn.Sequential(module))
    for each in (twin, module):
        assert_near(each(x), (2 * x).sin())
    twin.load_state_dict({"0.total": 5 * x})
    assert_near(twin(x), (6 * x).sin())
    assert_near(module(x), (3 * x).sin())


def test_emulating_unasked_is_warned_of_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assemble.warn_once_of_emulating.cache_clear()
    path, counts = export(torch.sin, torch.ones(8)), []
    for settings in (ALL.replace(runner="emulator"), ALL, ALL):
        with warnings.catch_warnings(record=True, action="always") as caught:
            trtviz.compile(path, settings)
        counts.append([w.filename for w in caught if "emulates" in str(w.message)])
    assert counts == [[], [__file__], []]
