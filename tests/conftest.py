import os

import pytest
from hypothesis import HealthCheck, settings

from cntklite.backends import select_backend
from tests.support import C_BUILDS, GPU, gpu_backend

settings.register_profile(
    "quick", max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("brief", settings.get_profile("quick"), max_examples=4)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")


def pytest_collection_finish(session):
    if not any(item.get_closest_marker("gpu") for item in session.items):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that `auto` means the CPU on every machine
    elif not (backend := select_backend(GPU)).gpu:
        pytest.exit(f"the GPU tests would run on the CPU; use `make test-gpu`. {backend.notice}", returncode=1)


@pytest.fixture(params=["c", pytest.param("cuda", marks=pytest.mark.gpu)])
def backends(request):
    """The ways in which one compiled backend can run."""
    if request.param == "c":
        return C_BUILDS
    return [gpu_backend(), gpu_backend(cublas=False, share_buffers=False)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
