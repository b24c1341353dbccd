"""A command whose reader has left, as in `kgp-rl --help | head`."""

import os
import subprocess
import sys

import pytest

from kgp_rl.cli.common import short_errors


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("module", ["run", "identify"])
def test_it_ends_without_a_word(module, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-c", f"from kgp_rl.cli.{module} import main; main()", "--help"],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(writer)
    assert done.stderr == b"" and done.returncode in (0, 1)


def test_another_broken_pipe_is_an_error(capsys, monkeypatch):
    monkeypatch.setattr("kgp_rl.cli.common.short_notices", lambda: None)
    with pytest.raises(SystemExit), short_errors():
        raise BrokenPipeError("the rig has gone")
    assert "the rig has gone" in capsys.readouterr().err
