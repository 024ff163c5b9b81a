"""`collate` on Python lists and on what tokenizers give, and the errors that point to it."""

import re
from collections import UserDict

import numpy as np
import pytest
from helpers import dtype_name, host, snapshot

from tensordict import LazyStackedTensorDict, TensorDict, collate, pad_sequence

T, F = True, False
IDS = [[5, 6, 7], [], [8]]
PADS = {"input_ids": 9, "attention_mask": 0, "offset_mapping": 0}


def encoded(ids):
    return {
        "input_ids": ids,
        "attention_mask": [1] * len(ids),
        "offset_mapping": [(n, n + 1) for n in range(len(ids))],
    }


def rows(texts=IDS):
    return [
        {**encoded(ids), "label": place, "text": f"t{place}"} for place, ids in enumerate(texts)
    ]


def columns(texts=IDS):
    return {key: [row[key] for row in rows(texts)] for key in rows(texts)[0]}


def objects(column):
    array = np.empty(len(column), object)
    for place, row in enumerate(column):
        array[place] = np.array(row)  # An empty one holds floats.
    return array


def with_arrays(lib, row, wrap):
    return row | {key: lib.array(wrap(row[key]), "int32") for key in PADS}


FORMS = {
    "dicts": lambda lib: rows(),
    "encodings": lambda lib: list(map(UserDict, rows())),
    "arrays": lambda lib: [with_arrays(lib, row, list) for row in rows()],
    "arrays of one row": lambda lib: [
        UserDict(with_arrays(lib, row, lambda x: [x])) for row in rows()
    ],
    "lists of one row": lambda lib: [
        UserDict(row | {key: [row[key]] for key in PADS}) for row in rows()
    ],
    "dict of columns": lambda lib: columns(),
    "encoding of columns": lambda lib: UserDict(columns()),
    "object arrays": lambda lib: columns() | {key: objects(columns()[key]) for key in PADS},
    "container": lambda lib: collate(rows(), nested_keys=PADS),
}


@pytest.fixture(params=FORMS.values(), ids=FORMS)
def texts(request, lib):
    return request.param(lib)


def values(array):
    return host(array).tolist()


def test_a_plain_dict_keeps_a_dimension_that_has_size_1(lib):
    documents = [{"input_ids": lib.array([ids])} for ids in ([1, 2], [3, 4], [5])]
    lib.check(collate(documents[:2], pad_keys=["input_ids"])["input_ids"], [[[1, 2]], [[3, 4]]])
    with pytest.raises(ValueError, match="store row 0 of each array"):
        collate(documents, pad_keys=["input_ids"])


def test_every_form_gives_one_batch(lib, texts):
    td = collate(texts, pad_keys=PADS)
    assert (type(td), td.batch_size, td.backend) == (TensorDict, (3,), lib.name)
    assert list(td.keys()) == ["label", "text", *PADS]
    assert values(td["input_ids"]) == [[5, 6, 7], [9, 9, 9], [8, 9, 9]]
    assert values(td["attention_mask"]) == [[1, 1, 1], [0, 0, 0], [1, 0, 0]]
    assert values(td["offset_mapping"])[2] == [[0, 1], [0, 0], [0, 0]]
    assert (values(td["label"]), td["text"]) == ([0, 1, 2], ["t0", "t1", "t2"])
    assert all(dtype_name(td[key]).startswith("int") for key in [*PADS, "label"])


@pytest.mark.parametrize("size", [{"length": 4}, {"pad_to_multiple_of": 2}], ids=str)
def test_every_form_takes_a_side_a_length_and_masks(texts, size):
    td = collate(texts, pad_keys=PADS, mask_key="valid", padding_side="left", **size)
    assert values(td["input_ids"]) == [[9, 5, 6, 7], [9, 9, 9, 9], [9, 9, 9, 8]]
    for key in PADS:
        assert values(td["valid", key]) == [[F, T, T, T], [F, F, F, F], [F, F, F, T]]


def test_every_form_takes_nested_keys(texts):
    td = collate(texts, pad_keys=["attention_mask"], nested_keys=["input_ids", "offset_mapping"])
    assert td["input_ids"].tolist() == IDS
    assert td["offset_mapping"].tolist() == [[[0, 1], [1, 2], [2, 3]], [], [[0, 1]]]


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"pad_keys": PADS, "length": 2}, ValueError, "length 3 in entry 'input_ids'"),
        ({"pad_keys": PADS, "padding_side": "up"}, ValueError, "padding_side"),
        ({"pad_keys": PADS, "pad_to_multiple_of": 0}, ValueError, "pad_to_multiple_of"),
        ({"pad_keys": PADS, "mask_key": "text"}, ValueError, "another mask_key"),
        ({"pad_keys": PADS, "mask_key": ("label", "m")}, ValueError, "another mask_key"),
        ({"pad_keys": [*PADS, ("label", "x")]}, KeyError, "leads through entry 'label'"),
        ({"pad_keys": PADS | {"input_ids": 0.5}}, ValueError, "input_ids"),
        ({"pad_keys": PADS | {"input_ids": None}}, TypeError, "'input_ids'.*must be a number"),
        ({"pad_keys": [*PADS, "ids"]}, KeyError, "'ids'.*'input_ids'"),
        ({"pad_keys": [*PADS, "label"]}, IndexError, "'label'.*Leave it out of pad_keys"),
        ({"pad_keys": [*PADS, "text"]}, RuntimeError, "'text'"),
        ({"nested_keys": ["input_ids"], "length": 4}, ValueError, "need pad_keys"),
    ],
    ids=str,
)
def test_every_form_refuses_a_bad_option(texts, options, error, match):
    with pytest.raises(error, match=match):
        collate(texts, **options)


@pytest.mark.parametrize("form", [name for name in FORMS if name != "container"])
def test_unequal_lengths_name_all_the_keys_to_pad(lib, form):
    with pytest.raises(ValueError, match=r"'input_ids' has length 3 in sample 0 and 0") as caught:
        collate(FORMS[form](lib))
    assert f"pad_keys={list(PADS)}" in str(caught.value)


@pytest.mark.parametrize("ids", [[[1, 2, 3], [4, 5, 6]], [[], []]], ids=["even", "empty"])
def test_equal_lengths_need_no_options(lib, ids):
    for batch in (list(map(UserDict, rows(ids))), UserDict(columns(ids)), columns(ids)):
        out = collate(batch)

        assert (values(out["input_ids"]), dtype_name(out["input_ids"])[:3]) == (ids, "int")
        assert (values(out["label"]), out["text"]) == ([0, 1], ["t0", "t1"])


def test_words_stay_with_their_text(lib):
    samples = [UserDict(input_ids=[1], words=["a", "b"]), UserDict(input_ids=[2], words=["c"])]
    for options in ({}, {"pad_keys": "input_ids"}):
        assert collate(samples, **options)["words"] == [["a", "b"], ["c"]]


def test_lists_in_plain_dicts_are_collated_item_by_item_without_options(lib):
    assert list(map(values, collate([{"x": [1, 2]}, {"x": [3, 4]}])["x"])) == [[1, 3], [2, 4]]
    with pytest.warns(UserWarning, match=r"pad_keys=\['input_ids'\]"):
        out = collate([{"input_ids": [1, 2]}, {"input_ids": [3, 4]}])
    assert list(map(values, out["input_ids"])) == [[1, 3], [2, 4]]


def test_what_is_batched_or_one_text_is_left_alone_without_options(lib):
    for batch in (UserDict(input_ids=lib.array([[1]])), encoded([1]), {"x": [[1], [2, 3]]}):
        assert collate(batch) is batch


def test_only_empty_texts_give_the_dtype_of_the_padding_value(lib):
    td = collate([{"input_ids": [], "w": []}] * 2, pad_keys={"input_ids": 9, "w": 0.5}, length=1)
    assert (values(td["input_ids"]), dtype_name(td["input_ids"])[:3]) == ([[9], [9]], "int")
    assert values(td["w"]) == [[0.5], [0.5]]


def test_one_text_is_a_batch_of_one(lib):
    td = collate(UserDict(encoded([5, 6]), label=1), pad_keys=PADS, length=3)
    assert (values(td["input_ids"]), values(td["label"])) == ([[5, 6, 9]], [1])


def test_arrays_that_the_tokenizer_padded_grow(lib):
    batch = {
        "input_ids": lib.array([[5, 6], [7, 9]]),
        "attention_mask": lib.array([[1, 1], [1, 0]]),
    }
    pads = {"input_ids": 9, "attention_mask": 0}
    td = collate(batch | {"label": 3, "source": "wiki"}, pad_keys=pads, length=3)
    lib.check(td["input_ids"], [[5, 6, 9], [7, 9, 9]], "int32")
    assert (values(td["label"]), td[1]["source"]) == ([3, 3], "wiki")
    for padded in (batch, [{key: values(batch[key])[row] for key in batch} for row in (0, 1)]):
        with pytest.raises(ValueError, match="padding=False"):
            collate(padded, pad_keys=pads, padding_side="left")


def test_the_windows_of_each_text_become_rows(lib):
    def windows(*ids):
        return {"input_ids": list(ids), "overflow_to_sample_mapping": [0] * len(ids)}

    samples = [windows([1, 2], [3]) | {"label": 7}, windows([4]) | {"label": 8}]
    td = collate(samples, pad_keys="input_ids")
    assert values(td["input_ids"]) == [[1, 2], [3, 0], [4, 0]]
    assert (values(td["overflow_to_sample_mapping"]), values(td["label"])) == ([0, 0, 1], [7, 7, 8])
    # Beside a label of its own, a sample has to stay one row.
    td, _ = collate([(windows([1], [2]), 7), (windows([3], [4]), 8)], pad_keys="input_ids")
    assert values(td["input_ids"]) == [[[1], [2]], [[3], [4]]]


def test_several_texts_in_a_sample_keep_their_dimension(lib):
    samples = [{"input_ids": lib.array(ids)} for ids in ([[1, 2]], [[3, 4], [5, 6]])]
    td = collate(samples, pad_keys="input_ids")
    lib.check(td["input_ids"], [[[1, 2], [0, 0]], [[3, 4], [5, 6]]])


def test_outputs_may_be_nested_or_in_tuples(lib):
    query = [UserDict(input_ids=lib.array([ids])) for ids in ([1], [2, 3])]
    for batch in ([{"q": q} for q in query], {"q": query}, {"q": {"input_ids": [[1], [2, 3]]}}):
        td = collate(batch, pad_keys=[("q", "input_ids")], mask_key="m")
        assert values(td["q", "input_ids"]) == [[1, 0], [2, 3]]
        assert values(td["m", "q", "input_ids"]) == [[T, F], [T, T]]
        with pytest.raises(KeyError, match=r"'q'.*Name its entries"):
            collate(batch, pad_keys="q")
    td, labels = collate(list(zip(query, "ab")), pad_keys="input_ids")
    assert (values(td["input_ids"]), labels) == ([[1, 0], [2, 3]], ["a", "b"])


def test_the_options_reach_the_parts_of_a_batch(lib):
    td = lib.make({"ids": [[1], [2]]}, [2])
    for batch, key in [((td, "x"), 0), ({"td": td}, "td"), (({"ids": [[1], [2]]}, "x"), 0)]:
        assert values(collate(batch, pad_keys="ids", length=2)[key]["ids"]) == [[1, 0], [2, 0]]


def test_a_column_may_be_a_container(lib):
    inner = lib.make({"ids": [[1], [2]]}, [2])
    td = collate({"sub": inner, "label": [0, 1]}, pad_keys=[("sub", "ids")], length=2)
    assert (values(td["sub", "ids"]), values(inner["ids"])) == ([[1, 0], [2, 0]], [[1], [2]])


def test_bare_sequences_need_no_key(lib):
    for make in (list, lib.array):
        out = collate([make([1]), make([2, 3])], padding_side="left", length=3)
        assert values(out) == [[0, 0, 1], [0, 2, 3]]
    with pytest.raises(ValueError, match="make each sample a dict"):
        collate([([1], 0), ([2, 3], 1)], length=3)


def test_options_are_never_ignored(lib):
    for samples in (tuple(rows()), iter(rows())):
        with pytest.raises(TypeError, match=r"list\(samples\)"):
            collate(samples, pad_keys=PADS)
    with pytest.raises(ValueError, match="no batch dimension"):
        collate(lib.make({"ids": [1]}), pad_keys="ids", length=2)


def test_columns_of_different_lengths_are_named(lib):
    with pytest.raises(ValueError, match="'input_ids' has 3 rows and 'label' has 2"):
        collate(columns() | {"label": [0, 1]}, pad_keys=PADS)


@pytest.mark.parametrize(
    "other",
    [([1], [2, 3]), (1, 2.5), (T, F), ([0.5], [1.5]), ("a", None), ({}, {}), ({"a": 1}, {"b": 2})],
    ids=str,
)
def test_dicts_give_what_their_containers_give(lib, other):
    samples = [{"ids": [1], "x": other[0]}, {"x": other[1], "ids": [2.5, 3]}]
    for ids in ([2.5, 3], [2, 3]):
        samples[1]["ids"] = ids
        ours, theirs = (collate(s, pad_keys="ids") for s in (samples, [*map(TensorDict, samples)]))
        assert type(ours) is type(theirs)
        for place in (0, 1):
            assert dict(snapshot(ours[place])[3]) == dict(snapshot(theirs[place])[3])


def test_a_key_that_only_some_dicts_have_needs_a_lazy_stack(lib):
    samples = [{"ids": [1], "extra": 1}, {"ids": [2, 3]}]
    td = collate(samples, pad_keys="ids")
    assert (type(td), values(td["ids"])) == (LazyStackedTensorDict, [[1, 0], [2, 3]])
    with pytest.raises(ValueError, match="neither"):
        collate(samples, nested_keys="ids")
    with pytest.raises(KeyError, match="'extra'"):
        collate([{"extra": [1]}, {}], pad_keys="extra")


def test_python_values_need_no_container_for_each_sample(lib, monkeypatch):
    made, init = [], TensorDict.__init__
    monkeypatch.setattr(TensorDict, "__init__", lambda *a, **k: made.append(1) or init(*a, **k))
    assert collate(rows() * 20, pad_keys=PADS).batch_size == (60,)
    assert len(made) == 1


@pytest.mark.parametrize(
    ("shapes", "options", "error", "call"),
    [
        ({"label": [(), ()]}, {}, IndexError, "pad_keys=['ids']"),
        ({"label": [(), ()], "ids": [(2,), (2,)]}, {}, IndexError, "pad_keys=['ids']"),
        ({"label": [(), ()], "image": [(3,), (3,)]}, {}, IndexError, "pad_keys=['ids']"),
        ({("sub", "w"): [(2, 1), (3, 1)]}, {"pad_dim": 1}, IndexError, "'ids', ('sub', 'w')]"),
        ({"image": [(1, 2), (2, 3)]}, {}, RuntimeError, "['ids'], nested_keys=['image']"),
        ({"image": [(1, 2), (2,)]}, {}, RuntimeError, "pad_keys=['ids']"),
        ({"ids": [(), ()]}, {}, IndexError, "collate(samples)"),
        (
            {"label": [(), ()]},
            {"padding_value": -1, "padding_side": "left", "return_mask": True},
            IndexError,
            "pad_keys={'ids': -1}, mask_key='masks', padding_side='left'",
        ),
    ],
    ids=str,
)
def test_pad_sequence_spells_out_a_call_of_collate_that_works(lib, shapes, options, error, call):
    shapes = {"ids": [(1,), (2,)]} | shapes
    samples = [lib.make({key: lib.zeros(*own[n]) for key, own in shapes.items()}) for n in (0, 1)]
    with pytest.raises(error, match=re.escape(call)) as caught:
        pad_sequence(samples, **options)
    spelled = re.search(r"collate\(samples.*\)", str(caught.value)).group()
    assert eval(spelled, {"collate": collate, "samples": samples}).batch_size == (2,)


def test_pad_sequence_points_to_collate_for_samples_with_rows_and_for_dicts(lib):
    samples = [lib.make({"x": lib.zeros(n), "y": lib.zeros(n, 3)}, [n]) for n in (1, 2)]
    with pytest.raises(ValueError, match=r"collate\(samples\)"):
        pad_sequence(samples, pad_dim=-1)
    assert tuple(collate(samples)[1]["y"].shape) == (2, 3)
    for batch in (rows(), columns()):
        with pytest.raises(TypeError, match=r"collate\(samples, pad_keys="):
            pad_sequence(batch)
