"""Torch's global settings change nothing that an agent learns, writes or reads."""

import io
from contextlib import contextmanager

import pytest
import torch
from support import Lag, agent_for, played
from torch.utils.serialization import config

from kgp_rl import load_agent, load_policy, train
from kgp_rl.control.export import distil, student


@contextmanager
def unusual_settings(dtype):
    files = {"save.compute_crc32": False, "save.storage_alignment": 4096, "load.mmap": True}
    torch.set_default_dtype(dtype)
    try:
        with config.patch(files), torch.device("meta"), torch.autocast("cpu"), torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def written(name, folder):
    env = Lag(0.3)
    folder.mkdir()
    agent = agent_for(env, 20, agent=name)
    train(agent, env, 2)
    agent.save(folder / "agent.pt")
    agent = load_agent(folder / "agent.pt")
    train(agent, env, 1)
    agent.policy().save(folder / "policy.pt")
    policy = load_policy(folder / "policy.pt")
    policy.export(folder / "policy.onnx")
    return played(policy, env), {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.ExportWarning")
@pytest.mark.parametrize(("name", "dtype"), [("kovi_proj", torch.half), ("auto", torch.double)])
def test_the_same_bytes_are_written(name, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(distil, "ROUNDS", (3,))
    monkeypatch.setattr(distil, "TRIALS", 1)
    monkeypatch.setattr(student, "ITERATIONS", 10)
    usual = written(name, tmp_path / "usual")
    with unusual_settings(dtype):
        earned, files = written(name, tmp_path / "unusual")
    assert earned == usual[0]
    assert [key for key, content in files.items() if content != usual[1][key]] == []


def test_a_file_that_an_earlier_release_wrote_without_checksums_opens(tmp_path):
    agent, path = agent_for(env := Lag(0.3), 5), tmp_path / "agent.pt"
    train(agent, env, 1)
    agent.save(path)
    with config.patch({"save.compute_crc32": False}):
        torch.save(torch.load(io.BytesIO(path.read_bytes())), path)
    assert load_agent(path).data.rows.tolist() == agent.data.rows.tolist()
