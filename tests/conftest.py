import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["TRTVIZ_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    import torch

    torch.set_num_threads(1)  # the tests run side by side
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    """Exporting ``torch.cond`` leaves guards in dynamo's cache, which can fail a later export."""
    import torch

    torch.compiler.reset()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from compiler.device.gpus import gpu_problem

        if problem := gpu_problem():
            pytest.skip(f"needs a GPU: {problem}")
