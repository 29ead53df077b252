"""An engine takes only what it was built for, and says why it cannot be loaded."""

import pytest
import torch

from compiler.device.gpus import pick_runner
from compiler.engine.builder import build_engine
from compiler.runtime.engines import RunFailed
from compiler.runtime.refusals import diagnosis
from compiler.settings.options import Settings
from compiler.worker.assemble import engine_for
from tests.support import sole_source

RIGHT = torch.ones(2, 3)
WRONG = {
    r"float16\[2,3\]": RIGHT.half(),
    r"int32\[2,3\]": RIGHT.int(),
    r"float32\[2,1\]": torch.ones(2, 1),
    r"float32\[3\]": torch.ones(3),
    "a tensor that is sparse": RIGHT.to_sparse(),
    "a tensor that .* holds no data": RIGHT.to("meta"),
    "a value of type NoneType": None,
    "a value of type float": 1.0,
}


@pytest.mark.parametrize("dynamic", [None, [{0: torch.export.Dim("rows", max=8)}]])
def test_an_engine_refuses_another_dtype_or_shape(dynamic):
    source = sole_source(lambda x: x * 2, RIGHT, dynamic=dynamic)
    engine = engine_for(source, pick_runner(Settings()))
    for _ in range(2):
        for described, wrong in WRONG.items():
            with pytest.raises(RunFailed, match=rf"takes float32\[.,3\].* was given {described}"):
                engine(wrong)
        assert torch.equal(engine(RIGHT)[0].cpu(), RIGHT * 2)


def test_a_refused_engine_gets_a_diagnosis():
    source = sole_source(lambda x: x * 2, RIGHT)
    plan = bytes(build_engine(source).plan)
    assert "damaged" not in diagnosis(source.library, plan)
    assert "damaged" in diagnosis(source.library, bytes(len(plan)))
