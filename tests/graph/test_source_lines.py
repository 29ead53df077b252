import pytest

from compiler.graph.origin import Origin

LIBRARY = "/env/lib/python3.11/site-packages"
CALLER = (f"{LIBRARY}/models/llama.py", "forward", "q, k = rotate(q, k, **kwargs)")


def source_of(*frames):
    lines = (f'File "{file}", line 7, in {name}\n    {code}' for file, name, code in frames)
    frame = Origin(stack="\n".join(lines)).source
    return frame and (frame.file, frame.function, frame.code)


@pytest.mark.parametrize(
    "wrapper",
    [
        (f"{LIBRARY}/kernels/layer.py", "forward", "return func(*args, **kwargs)"),
        (f"{LIBRARY}/models/moe.py", "forward", "return experts_forward(self, *args, **kwargs)"),
        (f"{LIBRARY}/models/generic.py", "wrapper", "output = func(self, x)"),
        (f"{LIBRARY}/hooks.py", "new_forward", "output = module._old_forward("),
        (r"C:\env\site-packages\tools\compat.py", "wrapped_func", ""),
        ("/home/me/timing.py", "timed", "result = self.function(*a, **k)"),
        (f"{LIBRARY}/torch/nn/modules/linear.py", "forward", "return F.linear(input, self.weight)"),
    ],
)
def test_a_wrapper_is_skipped_unless_nothing_else_is_known(wrapper):
    assert source_of(wrapper, CALLER, wrapper, wrapper) == CALLER
    assert source_of(wrapper) == wrapper


@pytest.mark.parametrize(
    "frame",
    [
        ("/home/me/angles.py", "wrap_angle", "return x % 360"),
        ("/home/me/model.py", "forward", "return F.conv2d(*args, **kwargs)"),
        ("/home/me/model.py", "forward", "return torch.nn.functional.pad(x, *args, **kwargs)"),
        (f"{LIBRARY}/models/activations.py", "forward", "return nn.functional.silu(input)"),
    ],
)
def test_a_line_that_computes_is_kept(frame):
    assert source_of(CALLER, frame) == frame


def test_a_node_that_torch_added_has_no_source():
    assert source_of((f"{LIBRARY}/torch/fx/passes/runtime_assert.py", "insert", "")) is None
