import gc
import os
import uuid

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the processes that tests start
gc.set_threshold(50_000)  # torch's tracing makes many objects, and few cycles


def pytest_collection_finish():
    gc.freeze()  # every library is imported by now


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    os.environ["TRTVIZ_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TRTVIZ_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _fresh_state(_own_folders):
    """No test resumes another's settings, or finds its profiles."""
    shared = os.environ["TRTVIZ_STATE_DIR"]
    os.environ["TRTVIZ_STATE_DIR"] = f"{shared}/{uuid.uuid4().hex}"
    yield
    os.environ["TRTVIZ_STATE_DIR"] = shared


@pytest.fixture(autouse=True)
def _seeded():
    import torch

    torch.set_num_threads(1)  # the tests run side by side
    torch.default_generator.manual_seed(0)  # torch.manual_seed walks the stack if there is no GPU
    if torch.cuda.is_available():
        torch.cuda.manual_seed(0)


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
