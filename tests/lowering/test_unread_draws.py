import torch

from compiler.lowering.passes.clean_up import clean_up
from compiler.settings.options import Settings
from compiler.worker.loaded_model import LoadedModel
from tests.support import export


def test_an_unread_draw_goes_unless_a_later_one_is_read():
    path = export(lambda x: x + torch.randn_like(x), torch.ones(2))
    program = LoadedModel(path, Settings()).exported_program(Settings())
    # Some releases of torch drop these as they export.
    for place in (program.ops[0], program.output):
        with program.graph.inserting_before(place):
            program.call(torch.ops.aten.rand.default, [])
    clean_up(program)
    assert [node.name for node in program.ops] == ["rand", "randn_like", "add"]
