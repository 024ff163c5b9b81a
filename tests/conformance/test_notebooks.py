"""The HTML view, key completions and suggestions for missing keys."""

import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import tensordict
from tensordict import TensorClass, UnbatchedTensor, lazy_stack
from tensordict._entries.on_disk import OnDisk, PartsOnDisk
from tensordict._entries.stacked import Stacked
from tensordict._io.store.live import FileStore
from tensordict.nested import nested_tensor


class Page(HTMLParser):
    """The tags of a view, and its rows as lists of cells by key."""

    def __init__(self, td):
        super().__init__()
        self.source, self.tags, self._cells, self._in_cell = td._repr_html_(), [], [], False
        self.feed(self.source)
        rows = [self._cells[i : i + 5] for i in range(5, len(self._cells), 5)]
        self.count, self.rows = len(rows), {row[0]: row[1:] for row in rows}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._in_cell = tag == "span"
        self._cells += [""] * self._in_cell

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        if self._in_cell:
            self._cells[-1] += data


def without_device(row):
    return [row[0], row[1], row[3]]


def test_view_has_shapes_dtypes_devices_and_bytes(lib):
    source = {
        "x": np.zeros((2, 256), "float32"),
        "inner": {"flag": [True, False], "tag": ["a", "b"]},
        "parts": nested_tensor([lib.zeros(1), lib.zeros(3), lib.zeros(9)])[:2],
        "scale": UnbatchedTensor(lib.zeros(5)),
    }
    td = lib.make(source, [2], names=["row"])
    page = Page(td)
    assert {key: without_device(row) for key, row in page.rows.items()} == {
        "x": ["[2, 256]", "float32", "2.0 KiB"],
        "inner": ["[2]", "2 keys", "2 B"],
        "flag": ["[2]", "bool", "2 B"],
        "tag": ["[2]", "'a', ...", ""],
        "parts": ["[2, -1]", "nested float32", "16 B"],
        "scale": ["[5]", "unbatched float32", "20 B"],
    }
    is_stored = isinstance(td._data["x"], OnDisk)
    assert page.rows["x"][2].startswith("disk" if is_stored else f"{lib.name} ")
    assert page.tags.count("details") == 2
    assert re.search(r"batch_size=\[2\], names=.*row.*2\.0 KiB</summary>", page.source)


def test_view_escapes_user_text(lib):
    text = '<img src="x">&amp;'
    page = Page(lib.make({text: {"note": text}}, [1], names=[text]))
    assert set(page.tags) == {"style", "div", "details", "summary", "b", "span"}
    assert list(page.rows) == [text, "note"]
    assert page.rows["note"][1] == repr(text)


def test_view_stays_short(lib):
    x = lib.zeros(1)
    wide = Page(lib.make({f"k{i}": x for i in range(3000)} | {"a" * 9000: "b" * 9000}))
    assert (wide.count, "... 2951 more" in wide.source) == (50, True)
    assert "11.7 KiB</summary>" in wide.source
    bushy = Page(lib.make({f"g{i}": {f"k{j}": x for j in range(40)} for i in range(40)}))
    assert bushy.count == 200
    assert {f"g{i}" for i in range(40)} <= set(bushy.rows)
    assert max(len(wide.source), len(bushy.source)) < 40_000


@pytest.fixture
def forbid_reads(lib, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("Data was read.")

    def forbid():
        monkeypatch.setattr(lib.backend, "to_numpy", refuse)
        monkeypatch.setattr(lib.backend, "evaluate", refuse)
        monkeypatch.setattr(OnDisk, "read", refuse)
        monkeypatch.setattr(PartsOnDisk, "read", refuse)
        monkeypatch.setattr(Stacked, "_stored", refuse)
        monkeypatch.setattr(FileStore, "current", refuse)

    return forbid


def test_showing_a_store_reads_nothing(lib, tmp_path, forbid_reads):
    td = lib.grid(2).set("parts", nested_tensor([lib.zeros(1), lib.zeros(3)]))
    td.set("scale", UnbatchedTensor(lib.zeros(5))).save(tmp_path)
    stored = tensordict.load_memmap(tmp_path, lib.device if lib.can_map else None, backend=lib.name)
    forbid_reads()
    rows = Page(stored).rows
    assert without_device(rows["obs"]) == ["[2, 2]", "float32", "16 B"]
    assert (rows["parts"][3], rows["scale"][3]) == ("16 B", "20 B")
    assert rows["tag"] == ["[2]", "objects", "stored", ""]
    assert "tag: objects[2] stored" in repr(stored)
    assert ("inner", "deep", "z") in stored._ipython_key_completions_()


def test_showing_a_lazy_stack_stacks_nothing(lib, forbid_reads):
    members = [lib.make({"in": {"x": lib.zeros(n, 2)}, "tag": f"t{n}"}) for n in (1, 3)]
    td = lazy_stack([members[0].set("rare", lib.zeros(1)), members[1]])
    forbid_reads()
    page = Page(td)
    assert without_device(page.rows["x"]) == ["[2, -1, 2]", "float32", "32 B"]
    assert page.rows["tag"][:2] == ["[2]", "'t1' | 't3'"]
    assert re.search("in_some_members=.*rare.*36 B</summary>", page.source)
    assert td._ipython_key_completions_() == ["in", ("in", "x"), "tag"]


def test_record_shows_its_fields_and_non_tensor_data_keeps_its_text_form(lib):
    class Pose(TensorClass):
        position: object
        speed: object = None

    pose = Pose(lib.zeros(2), batch_size=[2])
    page = Page(pose)
    assert "<b>Pose</b>" in page.source
    assert (page.rows["position"][0], page.rows["speed"][1]) == ("[2]", "None")
    assert lib.grid(2).get("tag")._repr_html_() is None


@pytest.mark.parametrize(
    ("key", "nearest"),
    [
        ("obz", "obs"),
        ("ID", "id"),
        ("iner", "inner"),
        (("inner", "od"), ("inner", "odd")),
        (("inner", "depe", "z"), ("inner", "deep")),
        ("velocity", None),
    ],
)
def test_missing_key_suggests_the_nearest(lib, key, nearest):
    with pytest.raises(KeyError) as caught:
        lib.grid(2)[key]
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error).partition(" Did you mean ")[2] == (f"{nearest!r}?" if nearest else "")


def test_nearest_key_is_sought_only_for_a_message(lib, monkeypatch):
    monkeypatch.delattr("difflib.get_close_matches")
    td = lib.grid(2)
    assert (td.get("obz", 1), td.pop("obz", 2), "obz" in td) == (1, 2, False)
    with pytest.raises(KeyError):
        td["obz"]


def test_the_bytes_of_consecutive_ragged_rows_are_found_without_visiting_each(lib, monkeypatch):
    td = lib.make({"parts": nested_tensor([lib.zeros(n) for n in (1, 3, 9, 2)])}, [4])
    assert [Page(rows).rows["parts"][3] for rows in (td[::2], td[:0])] == ["40 B", "0 B"]
    middle = td[1:3]
    monkeypatch.setattr("tensordict._entries.ragged.Ragged._ids", None)
    assert [Page(rows).rows["parts"][3] for rows in (td, middle)] == ["60 B", "48 B"]
