"""`tensordict.random`. Draws are compared with NumPy's, and those with plain Python."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from helpers import dtype_name, host

from tensordict import TensorDict, func, random
from tensordict.backend import Backend, get_backend

WORD = 2**32 - 1

# From the known-answer tests of Random123: key, counter and result.
KNOWN_ANSWERS = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((WORD, WORD), (WORD, WORD), (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
]


def threefry(key, counter):
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = (counter[0] + keys[0]) & WORD, (counter[1] + keys[1]) & WORD
    for turn in range(20):
        bits = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8]
        x = (x + y) & WORD
        y = ((y << bits | y >> (32 - bits)) & WORD) ^ x
        if turn % 4 == 3:
            group = turn // 4 + 1
            x, y = (x + keys[group % 3]) & WORD, (y + keys[(group + 1) % 3] + group) & WORD
    return x, y


def words(seed, stream, count):
    key = (seed >> 32, seed & WORD)
    return [word for at in range(count) for word in threefry(key, (stream, at))][:count]


def unsigned(array):
    return host(array).view(np.uint32).tolist()


def key_on(lib, seed=7):
    return random.key(seed, lib.name, lib.device)


def numpy_key(seed=7):
    return random.key(seed, "numpy")


@pytest.mark.parametrize(("key", "counter", "result"), KNOWN_ANSWERS)
def test_the_reference_gives_the_published_answers(key, counter, result):
    assert threefry(key, counter) == result


def test_keys_are_threefry(lib):
    assert unsigned(random.split(key_on(lib, 0))[0, :]) == list(KNOWN_ANSWERS[0][2])
    seed = 0x13198A2E_85A308D3
    key = key_on(lib, seed)
    lib.check(key, [0x13198A2E, 0x85A308D3 - 2**32], "int32")
    assert np.ravel(unsigned(random.split(key))).tolist() == words(seed, 0, 4)
    for data in (5, lib.array(5)):
        assert unsigned(random.fold_in(key, data)) == words(seed, 1, 12)[10:]
    assert unsigned(random.fold_in(key, WORD)) == list(threefry(unsigned(key), (1, WORD)))


def test_a_seed_can_be_an_array(lib):
    for seed, dtype in ((5, "int32"), (-5, "int32"), (WORD, "uint32")):
        lib.check(random.key(lib.array(seed, dtype)), random.key(seed, "numpy"), "int32")
    wide = random.key(np.array(-(2**40) - 3), lib.name, lib.device)
    lib.check(wide, random.key(-(2**40) - 3, "numpy"), "int32")


def test_uniforms_are_exact(lib):
    found = random.uniform(key_on(lib), (3, 5))
    assert (dtype_name(found), tuple(found.shape)) == ("float32", (3, 5))
    assert host(found).ravel().tolist() == [w % 2**24 / 2**24 for w in words(7, 2, 15)]


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 1000, None), (-(2**30), 2**31, "int32"), (0, 2**32, "uint32"), (200, 256, "uint8")],
)
def test_integers_are_exact(lib, low, high, dtype):
    found = random.randint(key_on(lib), 41, low, high, dtype=dtype)
    fractions = [a << 32 | b for a, b in zip(words(7, 2, 41), words(7, 3, 41))]
    assert host(found).tolist() == [low + ((high - low) * f >> 64) for f in fractions]
    assert dtype_name(found) == (dtype or dtype_name(lib.backend.xp.argmax(lib.zeros(2))))


def test_bounds_can_be_arrays(lib):
    low, high = [-(2**31), 0, 5], [[2**31 - 1], [9]]
    found = host(random.randint(key_on(lib), (2, 3), lib.array(low), lib.array(high)))
    for row, column in np.ndindex(2, 3):
        expected = random.randint(numpy_key(), (2, 3), low[column], high[row][0])
        assert found[row, column] == expected[row, column]
    lib.check(
        random.randint(key_on(lib), (), 2, lib.array(9)), random.randint(numpy_key(), (), 2, 9)
    )


def test_array_bounds_reach_as_far_as_numbers(lib):
    for low, high, dtype in ((2**31 + 1, 3 * 10**9, "uint32"), (0, 2**31, "uint32")):
        expected = random.randint(numpy_key(), 3, low, high, dtype=dtype).tolist()
        for bounds in ((lib.array(low, dtype), high), (low, lib.array(high, dtype))):
            assert host(random.randint(key_on(lib), 3, *bounds, dtype=dtype)).tolist() == expected


def test_one_key_folds_in_many_numbers(lib):
    found = func.vmap(random.fold_in, (None, 0))(key_on(lib), lib.array([4, 5]))
    assert np.ravel(unsigned(found)).tolist() == words(7, 1, 12)[8:]


def test_extreme_weights_never_give_a_row_of_weight_zero(lib):
    td = lib.make({"id": [0, 1, 2]}, [3])
    for weights in (
        np.array([0, 1e-60, 1e-60]),
        lib.array([0, 1e38, 3e38]),
        np.array([0, 1e-60, 1]),
    ):
        found = random.sample(key_on(lib), td, 2, replace=False, weights=weights)
        assert sorted(host(found["id"])) == [1, 2]
        assert 0 not in host(random.sample(key_on(lib), td, 4, weights=weights)["id"])


DRAWS = {
    "normal": lambda key, make: random.normal(key, (3, 3)),
    "scalar": lambda key, make: random.normal(key),
    "empty": lambda key, make: random.normal(key, (0, 2)),
    "bernoulli": lambda key, make: random.bernoulli(key, make([0.0, 0.3, 1.0]), (9, 3)),
    "categorical": lambda key, make: random.categorical(key, make([[0, 1, -math.inf, 2]]), (9, 1)),
    "permutation": lambda key, make: random.permutation(key, 20),
}


@pytest.mark.parametrize("name", DRAWS)
def test_every_backend_draws_the_same(lib, name):
    found, expected = DRAWS[name](key_on(lib), lib.array), DRAWS[name](numpy_key(), np.float32)
    assert get_backend(found) is lib.backend
    assert type(expected) is np.ndarray
    assert (tuple(found.shape), host(found).dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(host(found), expected, atol=2e-6)


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
def test_every_backend_samples_the_same_rows(lib, replace, is_weighted):
    length = 6 if is_weighted else 1100
    weights = np.arange(length, dtype="float32") if is_weighted else None
    ids = TensorDict(id=np.arange(length), batch_size=[length], backend="numpy")
    expected = random.sample(numpy_key(), ids, 4, replace=replace, weights=weights)["id"]
    found = random.sample(key_on(lib), lib.grid(length), 4, replace=replace, weights=weights)
    lib.check_rows(found, expected)


def test_a_numpy_key_follows_the_other_arrays(lib):
    lib.check(random.bernoulli(numpy_key(), lib.array([0.0, 1.0])), [False, True])
    td = lib.make({"w": [0.0, 2.0]}, [2])
    lib.check(random.sample(numpy_key(), td, 3, weights="w")["w"], [2, 2, 2])
    lib.check(random.sample(numpy_key(), td["w"], 1, weights=[1, 0]), [0])


def test_a_key_is_an_ordinary_entry(lib, tmp_path):
    td = lib.make({"key": random.split(key_on(lib), 3)}, [3])
    td.save(tmp_path / "keys")
    loaded = TensorDict.load(tmp_path / "keys", backend=lib.name)
    assert unsigned(loaded[[2, 0]]["key"]) == unsigned(random.split(numpy_key(), 3)[[2, 0]])
    as_unsigned = lib.array(numpy_key(-1).view("uint32"))
    lib.check(random.split(as_unsigned), random.split(numpy_key(-1)))


BAD_CALLS = [
    ("random.uniform(0, 3)", TypeError, "Make a key with"),
    ("random.uniform(lib.zeros(2), 3)", TypeError, "int32 array of shape"),
    ("random.split(lib.zeros(3, 2, dtype='int32'))", ValueError, "func.vmap"),
    ("random.key(1.5)", TypeError, "seed must be an integer"),
    ("random.key(2**64)", ValueError, "64 bits"),
    ("random.key(lib.array([1, 2]))", ValueError, "func.vmap"),
    ("random.split(key, -1)", ValueError, "n cannot be negative"),
    ("random.fold_in(key, 2**32)", ValueError, "32 bits"),
    ("random.fold_in(key, lib.array([1]))", ValueError, "a single integer"),
    ("random.normal(key, (2, 1.5))", TypeError, "must be an integer"),
    ("random.normal(key, (2**20, 2**20))", ValueError, "draw in parts"),
    ("random.normal(key, 3, dtype='int32')", TypeError, "dtype must be one of"),
    ("random.randint(key, 3, 5, 5)", ValueError, "greater than low"),
    ("random.randint(key, 3, 0, 2.5)", TypeError, "high must be an integer"),
    ("random.randint(key, 3, 0, 2**33)", ValueError, "at most 2"),
    ("random.randint(key, 3, 0, 257, dtype='uint8')", OverflowError, "uint8 cannot hold"),
    ("random.randint(key, 3, 0, 2, dtype='float32')", TypeError, "integer dtype"),
    ("random.randint(key, 3, 0, lib.array([1, 2]))", ValueError, "does not broadcast"),
    ("random.bernoulli(key, 1.5)", ValueError, "between 0 and 1"),
    ("random.categorical(key, lib.array(1.0))", ValueError, "dimension with at least one class"),
    ("random.categorical(key, 'abc')", TypeError, "real numbers"),
    ("random.permutation(key, lib.array([3, 4]))", TypeError, "one integer"),
    ("random.sample(key, [1, 2], 1)", TypeError, "container or an array"),
    ("random.sample(key, lib.grid(), 1)", TypeError, "Set batch_size"),
    ("random.sample(key, lib.grid(0), 1)", ValueError, "is empty"),
    ("random.sample(key, lib.grid(3), 4, replace=False)", ValueError, "Cannot draw 4 of 3"),
    ("random.sample(key, lib.grid(3), 1, weights=[1, 2])", ValueError, "there are 3 rows"),
    ("random.sample(key, lib.grid(3), 1, weights='tag')", TypeError, "'tag'"),
    ("random.sample(key, lib.grid(3), 1, weights='ids')", KeyError, "Did you mean 'id'"),
]
BAD_VALUES = [
    ("random.randint(key, 2, 3, lib.array([4, 3]))", "greater than low"),
    ("random.bernoulli(key, lib.array([0.5, math.nan]))", "between 0 and 1"),
    ("random.categorical(key, lib.array([[0.0, 1.0], [0.0, math.nan]]))", "NaN"),
    ("random.categorical(key, lib.array([-math.inf, -math.inf]))", "finite value"),
    ("random.sample(key, lib.grid(2), 1, weights=lib.array([1.0, -1.0]))", "negative"),
    ("random.sample(key, lib.grid(2), 1, weights=lib.zeros(2))", "positive weight"),
    ("random.sample(key, lib.grid(2), 2, replace=False, weights='id')", "at least 2"),
]


@pytest.mark.parametrize(("call", "error", "match"), BAD_CALLS)
def test_bad_arguments_are_refused(lib, call, error, match):
    with pytest.raises(error, match=match):
        eval(call, globals(), {"lib": lib, "key": key_on(lib)})


@pytest.mark.parametrize(("call", "match"), BAD_VALUES)
def test_bad_values_are_refused(lib, call, match):
    if lib.is_lazy or lib.backend.is_on_accelerator(lib.zeros(1)):
        pytest.skip("values that are not computed, or are on an accelerator, cannot be read")
    with pytest.raises(ValueError, match=match):
        eval(call, globals(), {"lib": lib, "key": key_on(lib)})


# The formulas are the same on every backend, so NumPy stands for all from here on.


@pytest.mark.parametrize("count", [0, 1, 256, 259, 2**16 + 3])
def test_numpys_kernels_give_the_bits_of_the_default(count):
    plain, fast = Backend("plain", np), get_backend("numpy")
    keys = random.split(numpy_key(), 2)
    spans = random.randint(keys[0], (2, count), -(2**31), 2**31, dtype="int32")
    spans[:, ::5] = 0
    for key, span in [(keys[0], spans[0]), (keys, spans[:1]), (keys[:1], spans), (keys, spans)]:
        assert np.array_equal(fast.threefry(key, 2, span), plain.threefry(key, 2, span))
        for dtype in (np.dtype("int32"), np.dtype("int64")):
            arguments = (key, 2, span, count, dtype)
            assert np.array_equal(fast.random_below(*arguments), plain.random_below(*arguments))
    for function in (lambda x: x + 1, lambda x: x[::2] ^ x[1::2]):
        arguments = (function, keys[0], 2, 2 * count)
        assert np.array_equal(fast.from_words(*arguments), plain.from_words(*arguments))


# Users rely on these for repeating a run, so no release may change them.
RELEASED = {
    "random.uniform(key, 2, dtype='float64')": [0.203674, 0.952732],
    "random.uniform(key, 2, dtype='float16')": [0.928711, 0.462402],
    "random.normal(key, 3)": [0.875396, -0.831576, -0.453746],
    "random.bernoulli(key, 0.5, 6)": [0, 0, 1, 0, 0, 1],
    "random.categorical(key, [0, 1, 2], 8)": [1, 1, 2, 2, 0, 1, 2, 2],
    "random.permutation(key, 6)": [0, 2, 5, 1, 4, 3],
    "random.sample(key, np.arange(9), 4, replace=False)": [0, 2, 5, 1],
    "random.sample(key, np.arange(5), 6, weights=[1, 2, 3, 4, 5])": [4, 3, 2, 3, 3, 4],
    "random.sample(key, np.arange(5), 3, replace=False, weights=[1, 2, 3, 4, 5])": [4, 1, 3],
}


@pytest.mark.parametrize("call", RELEASED)
def test_a_key_gives_the_numbers_that_it_always_has(call):
    found = eval(call, globals(), {"key": numpy_key()})
    assert found.astype(float).tolist() == pytest.approx(RELEASED[call], abs=2e-6)


def assert_frequencies(values, probabilities):
    counts = Counter(values)
    assert set(counts) == {value for value, p in probabilities.items() if p}
    for value, p in probabilities.items():
        assert abs(counts[value] - p * len(values)) <= 4.5 * math.sqrt(p * (1 - p) * len(values))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_have_their_distribution(dtype):
    uniform = random.uniform(numpy_key(), 70_001, dtype=dtype)
    normal = random.normal(numpy_key(), 70_001, dtype=dtype)
    assert uniform.dtype.name == normal.dtype.name == dtype
    uniform, normal = uniform.astype("float64"), normal.astype("float64")
    assert_frequencies((uniform * 4 // 1).tolist(), dict.fromkeys(range(4), 0.25))
    assert (uniform.astype("float32") != uniform).any() == (dtype == "float64")
    moments = [np.mean(normal**power) for power in (1, 2, 3, 4)]
    assert moments == pytest.approx([0, 1, 0, 3], abs=0.08)
    assert abs(np.mean(normal[1:] * normal[:-1])) < 0.02


def test_choices_have_their_distribution():
    key, chances = numpy_key(), {0: 0.1, 1: 0.0, 2: 0.6, 3: 0.05, 4: 0.25}
    weights = np.array(list(chances.values()))
    td = TensorDict(id=np.arange(5), batch_size=[5], backend="numpy")
    assert_frequencies(random.bernoulli(key, 0.2, 9000).tolist(), {True: 0.2, False: 0.8})
    assert_frequencies(
        (random.randint(key, 9000, 0, 3 << 30) % 3).tolist(), dict.fromkeys(range(3), 1 / 3)
    )
    with np.errstate(divide="ignore"):
        assert_frequencies(random.categorical(key, np.log(weights) + 1e9, 9000).tolist(), chances)
    assert_frequencies(
        random.sample(key, td, 9000, weights=weights * 1e-300)["id"].tolist(), chances
    )
    keys = random.split(key, 600)
    firsts = [random.sample(k, td, 2, replace=False, weights=weights)["id"][0] for k in keys]
    assert_frequencies(firsts, chances)
    orders = [tuple(random.permutation(k, 3)) for k in keys]
    assert_frequencies(orders, dict.fromkeys(itertools.permutations(range(3)), 1 / 6))


def test_a_small_weight_counts_among_many_rows():
    weights = np.ones(2**18, "float32")
    weights[0] = 2**25  # Added to it one by one, the others would vanish.
    td = TensorDict(id=np.arange(2**18), batch_size=[2**18], backend="numpy")
    found = random.sample(numpy_key(), td, 20_000, weights=weights)["id"]
    assert_frequencies((found > 0).tolist(), {True: 1 / 129, False: 128 / 129})


@pytest.mark.parametrize("seed", range(8))
def test_sampling_without_replacement_is_a_fisher_yates_shuffle(seed):
    length, count, order = 2401, 300, list(range(2401))
    for step, pick in enumerate(random.randint(numpy_key(seed), count, np.arange(count), length)):
        order[step], order[pick] = order[pick], order[step]
    td = TensorDict(id=np.arange(length), batch_size=[length], backend="numpy")
    assert random.sample(numpy_key(seed), td, count, replace=False)["id"].tolist() == order[:count]


def test_a_long_permutation_has_every_position():
    found = random.permutation(numpy_key(), 2**20 + 1)
    assert np.bincount(found).max() == 1
    assert abs(np.corrcoef(found, np.arange(len(found)))[0, 1]) < 0.005
