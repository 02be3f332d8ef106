import os
from pathlib import Path
from urllib.parse import urlparse

import pooch
import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from shiftbench.datamodules.datasets.digits import digits_folder
from tests.toys import read

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

REAL_DATA = os.environ.get("SHIFTBENCH_DATA")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test touches the user's cache or finds the user's data by accident."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1, "blas"):
        patch.setenv("SHIFTBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SHIFTBENCH_DATA", str(tmp_path_factory.mktemp("no-data")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for folder in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{folder}_DIR", str(tmp_path_factory.mktemp("wandb")))
        yield


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Tests compare results exactly, which only a CPU promises."""
    if "gpu" not in request.keywords:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def no_outside_downloads(monkeypatch):
    """Datasets come only from the server that a test starts on loopback."""
    retrieve = pooch.retrieve

    def local_only(url, *args, **kwargs):
        assert urlparse(url).hostname == "127.0.0.1", url
        return retrieve(url, *args, **kwargs)

    monkeypatch.setattr(pooch, "retrieve", local_only)


@pytest.fixture(scope="session")
def real():
    """Finds a file or folder of the real data, or skips the test."""

    def find(name):
        if not REAL_DATA or not Path(REAL_DATA, name).exists():
            pytest.skip(f"SHIFTBENCH_DATA has no {name}")
        return Path(REAL_DATA, name).resolve()

    return find


@pytest.fixture(scope="session")
def digits(private_folders):
    return read(digits_folder(), "digits")


@pytest.fixture(scope="session")
def office31(real):
    return read(real("office31"), "office31")
