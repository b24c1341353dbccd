import gc
import sys

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def rare_garbage_collection():
    """Walking the objects of torch and of the collected tests takes a tenth of the suite's time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs one of the commands in this process, from an empty folder."""
    from kgp_rl.cli import evaluate, export, identify, report, run

    monkeypatch.chdir(tmp_path)

    def call(*words, program="kgp-rl", status=0):
        others = {"kgp-rl-report": report, "kgp-rl-eval": evaluate, "kgp-rl-export": export}
        main = ({"kgp-rl": run, "kgp-rl-identify": identify} | others)[program].main
        monkeypatch.setattr(sys, "argv", [program, *map(str, words)])
        capsys.readouterr()
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        output = "".join(capsys.readouterr())
        assert code == status, output
        assert "Traceback" not in output
        return output

    return call


@pytest.fixture
def run(command, tmp_path):
    """Runs `kgp-rl` quietly into a named folder, and returns the folder."""

    def call(*words, name="run"):
        command(f"hydra.run.dir={name}", "progress=false", "pictures=false", *words)
        return tmp_path / name

    return call


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: "test_examples_run" not in item.name)
