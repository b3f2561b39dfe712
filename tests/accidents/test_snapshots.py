"""A snapshot means the same after an editor or Git has saved it."""

import shutil

import pytest

SAVED = {
    "with a byte order mark": lambda text: text.encode("utf-8-sig"),
    "with a blank last line": lambda text: f"{text}\n".encode(),
    "with no final newline": lambda text: text.rstrip().encode(),
    "with trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("how", SAVED)
def test_only_a_change_of_the_commands_is_a_change(maar, trace, how):
    shutil.copy(trace, maar.scratch)
    maar.cli("snapshot", ".", "--update")
    file = maar.scratch / "blur.trace.commands"
    text = file.read_text()
    file.write_bytes(SAVED[how](text))
    assert "0 snapshots changed" in maar.cli("snapshot", ".").stdout
    file.write_bytes(SAVED[how](text.replace("batch 1", "batch 9")))
    diff = maar.cli("snapshot", ".", status=1).stdout.splitlines()
    assert [line[:8] for line in diff if line[0] in "+-"][2:] == ["-batch 9", "+batch 1"]
    shutil.move(maar.scratch / "blur.trace", maar.scratch / "other.trace")
    assert "its trace is gone" in maar.cli("snapshot", ".", status=1).stdout


def test_an_update_that_has_no_room_keeps_the_old_snapshot(maar, trace):
    shutil.copy(trace, maar.scratch)
    file = maar.scratch / "blur.trace.commands"
    file.write_text("old")
    result = maar.command("prlimit", "--fsize=50", "maar", "snapshot", ".", "--update", status=2)
    assert "File too large" in result.stdout and file.read_text() == "old"
