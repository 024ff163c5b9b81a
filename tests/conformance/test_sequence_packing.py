"""`pack_sequences`, `unpack_sequences` and `cu_seqlens`, against lists of NumPy arrays."""

import pickle
from collections import UserDict
from itertools import chain
from typing import Any

import numpy as np
import pytest
from helpers import dtype_name, host

from tensordict import (
    MetaData,
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    cat,
    cu_seqlens,
    func,
    lazy_stack,
    load,
    nested,
    pack_sequences,
    stack,
    unpack_sequences,
)
from tensordict.backend import Backend

# Most tests share these lengths, because JAX compiles for each new shape.
LENGTHS = [2, 4, 1, 3, 1]
IDS = [[10, 11], [20, 21, 22, 23], [30], [40, 41, 42], [50]]
OFFSETS = [1, 3, 7, 8, 11, 12]
ROWS = [[20, 21, 22, 23, 30], [40, 41, 42, 10, 11], [50, 0, 0, 0, 0]]
SEGMENTS = [[2, 2, 2, 2, 3], [4, 4, 4, 1, 1], [5, 0, 0, 0, 0]]
POSITIONS = [[0, 1, 2, 3, 0], [0, 1, 2, 0, 1], [0, 0, 0, 0, 0]]
ADDED = {"position_ids", "segment_ids"}


class Tokens(TensorClass):
    ids: Any
    note: Any = None


def reference_rows(lengths, max_length):
    """Return the items of each row, by best-fit decreasing as a textbook has it."""
    rows, rooms = [], []
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        fitting = [row for row, room in enumerate(rooms) if room >= lengths[item]]
        if not fitting:
            fitting = [len(rows)]
            rows.append([])
            rooms.append(max_length)
        best = min(fitting, key=rooms.__getitem__)
        rows[best].append(item)
        rooms[best] -= lengths[item]
    return rows


def ragged(lib, parts, dtype="int32"):
    nt = nested.nested_tensor([np.array(part, dtype) for part in parts])
    return nt.to_backend(lib.name, lib.device)


def container(lib, ids=IDS, **entries):
    return lib.make({"ids": ragged(lib, ids), **entries}, [len(ids)])


def check_packed(lib, packed, key="ids"):
    lib.check(packed[key], ROWS)
    lib.check(packed["segment_ids"], SEGMENTS, "int32")
    lib.check(packed["position_ids"], POSITIONS, "int32")


@pytest.fixture
def packed(lib):
    return pack_sequences(container(lib), 5)


@pytest.mark.parametrize("max_length", [1, 7, 16, 100, 3000])
def test_the_rows_are_those_of_best_fit_decreasing(max_length):
    rng = np.random.default_rng(max_length)
    for _ in range(12):
        kinds = rng.integers(1, rng.integers(1, max_length + 1) + 1, rng.integers(1, 60))
        lengths = rng.choice(kinds, rng.integers(1, 120)).tolist()
        packed = pack_sequences([{"ids": np.ones(n, bool)} for n in lengths], max_length)
        found = [list(dict.fromkeys(row[row > 0] - 1)) for row in host(packed["segment_ids"])]
        assert found == reference_rows(lengths, max_length)


@pytest.mark.parametrize("too_long", ["raise", "truncate", "split"])
def test_random_samples_are_laid_out_and_come_back(lib, too_long):
    rng = np.random.default_rng(len(too_long))
    for _ in range(1 if lib.is_slow else 15):
        width = int(rng.integers(1, 9))
        lengths = rng.integers(0, (width if too_long == "raise" else 3 * width) + 1, 12)
        given = [rng.normal(size=(n, 2)).astype("float32") for n in lengths]
        source = {"deep": {"x": ragged(lib, given, "float32")}, "label": list(range(12))}
        options = {"padding_value": {("deep", "x"): -1}, "per_sample": "label"}
        packed = pack_sequences(lib.make(source, [12]), width, too_long=too_long, **options)

        kept = [x[:width] for x in given] if too_long == "truncate" else given
        pieces = [
            (sample, x[start : start + width])
            for sample, x in enumerate(kept)
            for start in range(0, len(x), width)
        ]
        pieces += [(sample, x) for sample, x in enumerate(kept) if not len(x)]
        rows = reference_rows([max(len(x), 1) for _, x in pieces], width)
        values = np.full((len(rows), width, 2), -1.0)
        segments, positions = np.zeros((2, len(rows), width))
        for row, items in enumerate(rows):
            start = 0
            for sample, x in map(pieces.__getitem__, items):
                at = (row, slice(start, start + len(x)))
                values[at], segments[at], positions[at] = x, sample + 1, range(len(x))
                start += len(x)
        lib.check(packed["deep", "x"], values, "float32")
        lib.check(packed["segment_ids"], segments)
        lib.check(packed["position_ids"], positions)

        back = unpack_sequences(packed[rng.permutation(len(rows))])
        assert back["deep", "x"].tolist() == [x.tolist() for x in kept]
        lib.check(back["label"], range(12))


FORMS = {
    "container": container,
    "containers": lambda lib: [lib.make({"ids": ids}) for ids in IDS],
    "lazy stack": lambda lib: lazy_stack([lib.make({"ids": ids}) for ids in IDS]),
    "dicts of arrays": lambda lib: ({"ids": lib.array(ids)} for ids in IDS),
    "dicts and containers": lambda lib: [
        {"ids": lib.array(IDS[0])},
        *[lib.make({"ids": ids}) for ids in IDS[1:]],
    ],
    "records": lambda lib: [Tokens(ids=lib.array(ids)) for ids in IDS],
    "record": lambda lib: Tokens(ids=ragged(lib, IDS), batch_size=[5]),
    "spare capacity": lambda lib: lib.make({"ids": ragged(lib, IDS).with_capacity(16)}, [5]),
    "offsets": lambda lib: lib.make(
        {"ids": nested.from_offsets(lib.array([9, *chain(*IDS)]), OFFSETS)},
        [5],
    ),
    "reversed view": lambda lib: container(lib, IDS[::-1])[::-1],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_samples(lib, form):
    packed = pack_sequences(FORMS[form](lib), 5)
    assert (type(packed), packed.batch_size) == (TensorDict, (3,))
    assert set(packed.keys()) == {"ids", *ADDED}
    check_packed(lib, packed)
    back = unpack_sequences(packed)
    assert (list(back.keys()), back["ids"].tolist()) == (["ids"], IDS)
    lib.check(back[1]["ids"], IDS[1], "int32")


def test_dicts_of_lists_as_a_tokenizer_gives(lib):
    samples = [
        {"ids": ids, "more": {"spans": [(n, n + 1) for n in ids]}, "words": ["a"] * len(ids)}
        for ids in [[], *IDS]
    ]
    samples[2]["ids"] = np.array(IDS[1], "int32")
    packed = pack_sequences(samples, 5, per_sample="words")
    assert packed.backend == lib.name
    assert host(packed["ids"]).tolist() == ROWS
    assert {dtype_name(packed[key])[:3] for key in ("ids", ("more", "spans"))} == {"int"}
    back = unpack_sequences(packed)
    assert back["ids"].tolist() == [[], *IDS]
    assert back["more", "spans"].tolist()[:2] == [[], [[10, 11], [11, 12]]]
    assert back["words"] == [sample["words"] for sample in samples]


def test_lists_keep_their_kind_of_number(lib):
    packed = pack_sequences([{"x": [1], "on": [True]}, {"x": (2.5,), "on": [False]}], 2)
    assert (host(packed["x"]).tolist(), dtype_name(packed["on"])) == ([[1, 2.5]], "bool")


def test_dense_rows_are_sequences_of_one_length(lib):
    packed = pack_sequences(lib.make({"ids": [[1, 2], [3, 4], [5, 6]]}, [3]), 5)
    lib.check(packed["ids"], [[1, 2, 3, 4, 0], [5, 6, 0, 0, 0]])


def test_a_nested_record_and_a_nested_lazy_stack(lib):
    inner = lazy_stack([Tokens(ids=lib.array(ids)) for ids in IDS])
    packed = pack_sequences(lib.make({"inner": inner}, [5]), 5)
    check_packed(lib, packed, ("inner", "ids"))
    assert type(packed["inner"]) is type(unpack_sequences(packed)["inner"]) is Tokens


@pytest.mark.parametrize("form", ["ragged batch", "list"])
def test_lengths_that_are_a_batch_dimension_stay_one(lib, form):
    data = TensorDict(ids=ragged(lib, IDS), batch_size=[5, -1], names=[None, "time"])
    packed = pack_sequences(data if form == "ragged batch" else list(data), 5)
    assert (packed.batch_size, packed.names) == ((3, 5), [None, "time"])
    check_packed(lib, packed)
    back = unpack_sequences(packed)
    assert (tuple(back.batch_size), back.names) == ((5, -1), [None, "time"])
    assert [sample.batch_size for sample in back] == [(n,) for n in LENGTHS]
    assert back["ids"].tolist() == IDS


def test_nested_containers_keep_their_batch_dimensions(lib):
    def sample(ids):
        pairs = lib.make({"x": [[n, -n] for n in ids]}, [len(ids), 2])
        steps = lib.make({"ids": ids, "pairs": pairs, "name": f"n{ids[0]}"}, [len(ids)])
        return lib.make({"steps": steps, "goal": lib.make({"at": [ids[0], 0]}, [2])})

    packed = pack_sequences(map(sample, IDS), 5, per_sample=["goal", ("steps", "name")])
    sizes = [packed[key].batch_size for key in ("steps", ("steps", "pairs"), "goal")]
    assert sizes == [(3, 5), (3, 5, 2), (3, 5, 2)]
    back = unpack_sequences(packed)[3]
    sizes = [back[key].batch_size for key in ("steps", ("steps", "pairs"), "goal")]
    assert (sizes, back["steps", "name"]) == ([(3,), (3, 2), (2,)], "n40")
    lib.check(back["steps", "pairs", "x"], [[40, -40], [41, -41], [42, -42]])
    lib.check(back["goal", "at"], [40, 0])


def test_a_store_of_samples(lib, tmp_path):
    container(lib).save(tmp_path / "store")
    packed = pack_sequences(load(tmp_path / "store", backend=lib.name), 5)
    assert (packed.backend, host(packed["ids"]).tolist()) == (lib.name, ROWS)


def test_no_samples_one_sample_and_only_empty_ones(lib):
    none = pack_sequences(container(lib)[:0], 5)
    lib.check(none["ids"], np.zeros((0, 5)), "int32")
    lib.check(cu_seqlens(none), [0])
    assert unpack_sequences(none)["ids"].tolist() == []
    nothing = pack_sequences([], 5, padding_value={"ids": 1}, per_sample="label")
    assert (tuple(nothing["segment_ids"].shape), len(unpack_sequences(nothing))) == ((0, 5), 0)
    for ids in ([[7, 8]], [[], []], [[1] * 5, []]):
        assert unpack_sequences(pack_sequences(container(lib, ids), 5))["ids"].tolist() == ids


def test_values_for_each_sample_are_refused_by_name_or_kept(lib):
    scores = np.array([[n, np.nan] for n in range(5)], "float32")
    data = container(lib, label=[5, 6, 7, 8, 9], text=list("abcde"), scores=scores)
    with pytest.raises(ValueError, match=r"Pass per_sample=\['label', 'text'\]"):
        pack_sequences(data, 5)
    with pytest.raises(ValueError, match="1, entry 'ids' has length 4 and entry 'scores' has 2"):
        pack_sequences(data, 5, per_sample=["label", "text"])
    for given in (data, list(data)):
        packed = pack_sequences(
            given, 5, per_sample=["label", "text", "scores"], padding_value={"label": -100}
        )
        lib.check(packed["label"], [[6, 6, 6, 6, 7], [8, 8, 8, 5, 5], [9, *[-100] * 4]])
        assert packed["text"][1] == ["d", None, None, "a", None]
        back = unpack_sequences(packed)
        assert (set(back.keys()), back["text"]) == (set(data.keys()), list("abcde"))
        lib.check(back["label"], [5, 6, 7, 8, 9], "int32")
        lib.check(back["scores"], scores)
    packed["label"] = packed["ids"]
    with pytest.raises(ValueError, match="'label' was packed with one value for each sample"):
        unpack_sequences(packed)


def test_a_list_of_words_is_a_value_of_its_sample(lib):
    samples = [lib.make({"ids": ids, "words": np.array(["a"] * len(ids))}) for ids in IDS]
    back = unpack_sequences(pack_sequences(samples, 5, per_sample="words"))
    assert back["words"] == [["a"] * n for n in LENGTHS]


def test_what_all_samples_share_is_kept(lib):
    shared = {"table": UnbatchedTensor(lib.array([1, 2])), "source": MetaData("web")}
    for data in (container(lib, **shared), [lib.make({"ids": ids, **shared}) for ids in IDS]):
        packed = pack_sequences(data, 5)
        for result in (packed, unpack_sequences(packed)):
            lib.check(result["table"].data, [1, 2])
            assert result["source"] == "web"
    rows = pack_sequences(container(lib, split="train"), 5).unbind(0)
    assert unpack_sequences(stack(rows))["split"] == "train"


def saved_and_loaded(packed, folder):
    packed.save(folder / "store")
    return load(folder / "store", backend=packed.backend)


JOURNEYS = {
    "numpy": lambda packed, folder: packed.to_backend("numpy"),
    "pickle": lambda packed, folder: pickle.loads(pickle.dumps(packed)),
    "store": saved_and_loaded,
    "dict": lambda packed, folder: TensorDict(packed.to_dict()),
    "rows": lambda packed, folder: lazy_stack(packed.unbind(0)[::-1]),
}


@pytest.mark.parametrize("journey", JOURNEYS)
def test_the_packed_container_alone_is_enough(lib, journey, tmp_path):
    ids, text = [[], *IDS, []], ["a", ["b"], None, "d", "e", "f", "g"]
    data = container(lib, ids, text=text, deep={"label": list(range(7))})
    packed = pack_sequences(data, 3, too_long="split", per_sample=["text", ("deep", "label")])
    back = unpack_sequences(JOURNEYS[journey](packed, tmp_path))
    assert (back["ids"].tolist(), back["text"]) == (ids, text)
    assert host(back["deep", "label"]).tolist() == list(range(7))


def test_some_rows_give_their_samples_with_what_was_added(lib, packed):
    packed["out", "negative"] = -packed["ids"]
    assert unpack_sequences(packed[1:])["out", "negative"].tolist() == [
        [-10, -11],
        [-40, -41, -42],
        [-50],
    ]
    assert unpack_sequences(packed[0])["ids"].tolist() == IDS[1:3]


def test_rows_with_part_of_a_split_sample_are_refused(lib):
    packed = pack_sequences(container(lib, [list(range(11)), [1] * 5]), 5, too_long="split")
    lib.check(packed["segment_ids"], [[1] * 5, [1] * 5, [2] * 5, [1, 0, 0, 0, 0]])
    for rows, count in [([0, 1], 10), ([0, 3], 6), ([1, 3], 6), ([0, 2], 5), ([2, 3], 1)]:
        with pytest.raises(ValueError, match=f"Sample 0 was split.* only {count} of its 11 tokens"):
            unpack_sequences(packed[rows])
    assert unpack_sequences(packed[2])["ids"].tolist() == [[1] * 5]
    with pytest.raises(ValueError, match=r"Sample 0 occurs more than once.*'packing_info'"):
        unpack_sequences(packed.exclude("packing_info"))


def test_what_cannot_be_unpacked(lib, packed):
    with pytest.raises(ValueError, match="Sample 0 occurs more than once"):
        unpack_sequences(cat([packed, packed]))
    with pytest.raises(KeyError, match="segment_ids"):
        unpack_sequences(packed.exclude("segment_ids"))
    with pytest.raises(ValueError, match="Flatten the leading batch dimensions"):
        unpack_sequences(packed.unsqueeze(0))
    with pytest.raises(TypeError, match="got a dict"):
        unpack_sequences(packed.to_dict())
    for value in (lib.zeros(3), lib.zeros(3, 4), list("abc")):
        with pytest.raises(ValueError, match=r"Cannot unpack entry 'loss'.* starts with \[3, 5\]"):
            unpack_sequences(packed.copy().set("loss", value))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([{"a": [1]}, {"a": [1] * 6}], {}, "Sample 1 has length 6 in entry 'a'.*too_long='split'"),
        (
            [{"a": [1], "b": [1]}, {"a": [1] * 6, "b": [1] * 7}],
            {"too_long": "truncate"},
            "In sample 1, entry 'a' has length 6 and entry 'b' has 7",
        ),
        ([{"a": [1]}, {"a": [1], "b": [1]}], {}, "Sample 1 has entry 'b' and sample 0 does not"),
        ([{"a": np.ones((1, 2))}, {"a": np.ones((1, 3))}], {}, r"'a': .* \[1, 3\] in sample 1"),
        ([{"a": [1]}, {"a": 1}], {}, r"'a': it has shape \[1\] in sample 0 and \[\] in sample 1"),
        ([{"a": [1]}, {"a": "one"}], {}, "'a': it is an array in sample 0 and non-tensor data in"),
        ([{"a": [1], "position_ids": [0]}], {}, "already have 'position_ids'"),
        ([{"a": [1], "segment_ids": [0]}], {}, "already have 'segment_ids'"),
        ([{"a": [1], "packing_info": [0]}], {}, "already have 'packing_info'"),
        ([{"a": np.ones(1, "uint8")}], {"padding_value": -100}, "'a'.*its own value"),
        ([{"a": [1]}], {"padding_value": {"b": 1}}, "'b'.*padding_value"),
        ([{"a": [1]}], {"per_sample": "b"}, "'b'.*per_sample"),
        ([{"a": [1]}], {"per_sample": "a"}, "no sequence to pack"),
        ([{"a": [1]}, {"a": [1, 2]}], {"per_sample": "a"}, "'a', whose shape differs"),
        ([{"a": [1]}], {"too_long": "drop"}, "too_long must be"),
        ([{"a": [1]}], {"max_length": 0}, "max_length must be positive"),
        ([{"a": [1]}, {"a": [2**64]}], {}, "entry 'a'.* hold these values"),
        ([[1, 2]], {}, "Sample 0 is a list"),
        ({"a": [[1], [2, 3]]}, {}, "got a dict"),
    ],
)
def test_bad_arguments(lib, samples, options, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        pack_sequences(samples, **{"max_length": 5, **options})


def test_containers_that_cannot_be_packed(lib):
    cases = {
        "Set batch_size": lib.make({"ids": [1, 2]}),
        "'ids' differ in more than their first": container(lib, [[[1]], [[1, 2]]]),
        r"'ids': its sequences form a batch of shape \[1, 5\]": container(lib).unsqueeze(0),
        "'ids'.*nested_tensor": TensorDict(ids=IDS, batch_size=[5]),
        "'word', which has a Python object for each": [lib.make({"word": ["a", "b"]}, [2])],
        "Each sample holds a nested tensor at entry 'ids'": [container(lib)],
    }
    for message, data in cases.items():
        with pytest.raises(ValueError, match=message):
            pack_sequences(data, 5)


def test_the_results_have_their_own_memory(lib):
    data = container(lib, [[1] * 5])
    packed = pack_sequences(data, 5)
    back = unpack_sequences(packed)
    packed.zero_()
    assert data["ids"].tolist() == back["ids"].tolist() == [[1] * 5]


def test_cu_seqlens(lib, packed):
    lib.check(cu_seqlens(packed), [0, 4, 5, 8, 10, 11, 15], "int32")
    lib.check(cu_seqlens(lazy_stack(packed.unbind(0)[:2])), [0, 4, 5, 8, 10])
    lib.check(cu_seqlens(packed, skip_padding=True), [0, 4, 5, 8, 10, 11], "int32")
    # A segment ends with its row, although the next row has the same id.
    ids = lib.array([[1, 0, 0], [0, 0, 0], [2, 2, 2], [2, 2, 3]])
    lib.check(cu_seqlens(ids), [0, 1, 3, 6, 9, 11, 12])
    lib.check(cu_seqlens(ids, skip_padding=True), [0, 1, 4, 6, 7])
    with pytest.raises(ValueError, match="'segment_ids' must hold rows of integers"):
        cu_seqlens(lib.zeros(3, 5))


def test_gradients_flow_through_packing_and_unpacking(lib, packed):
    if type(lib.backend).value_and_grad is Backend.value_and_grad:
        pytest.skip(f"{lib.name} has no automatic differentiation")

    def loss(inputs):
        x = ragged(lib, IDS).map(lambda _: inputs["x"])
        data = TensorDict(x=x, weight=inputs["weight"], batch_size=[5])
        rows = pack_sequences(data, 5, per_sample="weight")
        outputs = packed.copy().set("y", rows["x"] * rows["weight"])
        return unpack_sequences(outputs)["y"].values().sum()

    weights = [1.0, 2.0, 3.0, 4.0, 5.0]
    inputs = TensorDict(x=lib.array([1.0] * 11), weight=lib.array(weights))
    gradients = func.grad(loss)(inputs)
    lib.check(gradients["x"], np.repeat(weights, LENGTHS))
    lib.check(gradients["weight"], LENGTHS)


def test_a_tokenizers_output_in_each_form(lib):
    texts = [[5, 6], [7, 8], [9]]
    forms = [
        UserDict(input_ids=texts, label=[1, 0, 1]),
        [UserDict(input_ids=lib.array([ids]), label=int(ids[0] != 7)) for ids in texts],
    ]
    for encoded in forms:
        packed = pack_sequences(encoded, 3, per_sample=["label"])
        assert host(packed["input_ids"]).tolist() == [[5, 6, 9], [7, 8, 0]]
        assert host(unpack_sequences(packed)["label"]).tolist() == [1, 0, 1]
        assert host(cu_seqlens(packed.to_dict())).tolist() == [0, 2, 3, 5, 6]
