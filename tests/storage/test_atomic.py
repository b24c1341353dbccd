"""A file is replaced whole, and what a killed writer leaves is cleared."""

import os
import subprocess
import sys

from kgp_rl.storage.atomic import replacing

KILLED = """
import os, sys
from kgp_rl.storage.atomic import replacing
with replacing(sys.argv[1]) as file:
    file.write(b"half")
    os._exit(9)
"""


def save(path, content):
    with replacing(path) as file:
        file.write(content)


def test_the_next_save_clears_what_a_killed_one_has_left(tmp_path):
    path = tmp_path / "oven [2].pt"
    save(path, b"old")
    subprocess.run([sys.executable, "-c", KILLED, path])
    assert len(list(tmp_path.iterdir())) == 2 and path.read_bytes() == b"old"
    save(path, b"new")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"new"


def test_also_if_the_writers_number_is_in_use_again(tmp_path):
    left = tmp_path / f"a.pt.{os.getpid()}-0123abcd.partial"
    left.touch()
    os.utime(left, (0, 0))
    save(tmp_path / "a.pt", b"new")
    assert not left.exists()


def test_a_save_in_progress_and_the_users_own_files_stay(tmp_path):
    path = tmp_path / "a.pt"
    own = tmp_path / "a.pt.download.partial"
    own.touch()
    with replacing(path) as slow:
        save(path, b"quick")
        slow.write(b"slow")
    assert path.read_bytes() == b"slow" and own.exists()
