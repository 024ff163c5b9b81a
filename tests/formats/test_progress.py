"""The progress bar of a save."""

import pytest


@pytest.mark.parametrize("name", ["store", "store.tdz"])
def test_a_save_can_show_its_progress(lib, tmp_path, capsys, name):
    lib.grid(3).save(tmp_path / name)
    assert capsys.readouterr().err == ""
    lib.grid(3).save(tmp_path / name, progress=True)
    assert "100%" in capsys.readouterr().err
