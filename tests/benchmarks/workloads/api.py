"""A statement for each public name that this library shares with the peer.

A case is named after the method that it times, with a variant after a colon: `add_:scalar`. The
variables in a statement are the attributes of `api_inputs.Inputs`, and `td` is the container.
"""

from dataclasses import dataclass

CONTAINERS = {
    "plain": "16 float32 entries of 4 kB: 8 at the top, and 4 in each of two nested containers",
    "named": "the same, with a device and dimension names",
    "mixed_first": "a string and a ragged entry, then 16 entries of four dtypes",
    "mixed_last": "16 entries of four dtypes, then a string and a ragged entry",
    # The peer has no arithmetic and few writes beside a ragged entry, so these need their own.
    "mixed_dense": "16 entries of four dtypes, then a string",
    "record": "the plain entries in a tensorclass",
    "lazy": "a lazy stack of 32 rows of the plain container",
    "large": "the plain container with entries of 2 MB",
}
LARGE_ENTRY_BYTES = 2**21


@dataclass(frozen=True)
class Case:
    """A statement to time.

    Attributes:
        setup: Runs before every call and is not timed. It makes a mutation repeatable.
        only: The one container that the statement applies to.
    """

    statement: str
    setup: str = ""
    only: str | None = None


Table = dict[str, str | Case]


def each(names: str, statement: str, *, name: str = "{}", setup: str = "") -> Table:
    """Return a case for each of `names`, which takes the place of `{}` in the statement."""
    return {name.format(word): Case(statement.format(word), setup) for word in names.split()}


def on_copy(statement: str) -> Case:
    """Return a case that changes the container for good, so every call gets a new one."""
    return Case(statement, "td = new_container()")


def to_new_path(statement: str) -> Case:
    """Return a case that writes to `path`, which does not exist before the call."""
    return Case(statement, "path = new_path()")


# Repeated in-place maths would drift to infinities, NaNs or denormals, which take another time.
RESTORE = "restore_values()"
UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
    log2 neg reciprocal round sigmoid sign sin sinh sqrt tan tanh trunc"""
BINARY = "add sub mul div pow maximum minimum clamp_max clamp_min"
DTYPES = """bfloat16 bool complex128 complex32 complex64 double float float16 float32 float64 half
    int int16 int32 int64 int8 uint16 uint32 uint64 uint8"""

CONSTRUCTORS: Table = {
    "__init__": "TensorDict(source, [n])",
    "__init__:device": "TensorDict(source, [n], device='cpu')",
    "__init__:names": "TensorDict(source, [n], names=['row'])",
    "__init__:no_batch": "TensorDict(source)",
    "__init__:keywords": "TensorDict(a=tensor, b=tensor, batch_size=[n])",
    "__init__:empty": "TensorDict({}, [n])",
    "__init__:container": "TensorDict(td, [n])",
    "__init__:record": Case("Record(**fields, batch_size=[n])", only="record"),
    "from_dict": "TensorDict.from_dict(source, batch_size=[n])",
    "from_dict:auto": "TensorDict.from_dict(source, auto_batch_size=True, batch_dims=1)",
    "from_dict_instance": "td.from_dict_instance(source, batch_size=[n])",
    "from_any": "TensorDict.from_any(source, batch_size=[n])",
    "from_dataclass": "TensorDict.from_dataclass(dataclass, batch_size=[n])",
    "from_list": "TensorDict.from_list([source, source])",
    "from_namedtuple": "TensorDict.from_namedtuple(namedtuple, batch_size=[n])",
    "from_pytree": "TensorDict.from_pytree(source, batch_size=torch.Size([n]))",
    "from_schema": "TensorDict.from_schema(schema, batch_size=[n])",
    "from_struct_array": "TensorDict.from_struct_array(struct_array)",
    "from_tuple": "TensorDict.from_tuple((tensor, tensor), batch_size=[n])",
    "fromkeys": "TensorDict.fromkeys(['a', 'b', 'c', 'd'], 0)",
    "tensordict.make_tensordict": "tensordict.make_tensordict(source, batch_size=[n])",
    "empty": "td.empty()",
    "empty:recurse": "td.empty(recurse=True)",
    **each("new_empty new_ones new_zeros", "td.{}(n)"),
    "new_full": "td.new_full((n,), 2)",
    "new_tensor": "td.new_tensor(other)",
    **each("clone copy contiguous detach detach_ to_tensordict", "td.{}()"),
    "clone:shallow": "td.clone(False)",
    "__copy__": "copy.copy(td)",
    "__deepcopy__": "copy.deepcopy(td)",
}

ATTRIBUTES: Table = {
    **each("batch_dims batch_size data depth device dtype names ndim shape", "td.{}"),
    **each("is_cpu is_cuda is_locked is_meta requires_grad sorted_keys", "td.{}"),
    **each("bytes data_ptr dim ndimension numel param_count size", "td.{}()"),
    **each("is_consolidated is_contiguous is_empty is_floating_point", "td.{}()"),
    **each("is_memmap is_shared clear_refs_for_compile_", "td.{}()"),
    **each("entry_class get_item_shape is_non_tensor", "td.{}('a0')"),
    "attrs": "td.attrs()",
    "__len__": "len(td)",
    "__repr__": "repr(td)",
    "batch_size:set": Case("td.batch_size = [n]", "td.batch_size = []"),
    "names:set": Case("td.names = ['row']", "td.names = None"),
    "auto_batch_size_": Case("td.auto_batch_size_(1)", "td.batch_size = []"),
    "auto_device_": Case("td.auto_device_()", "td.clear_device_()"),
    "clear_device_": Case("td.clear_device_()", "td.auto_device_()"),
    "lock_": Case("td.lock_()", "td.unlock_()"),
    "unlock_": Case("td.unlock_()", "td.lock_()"),
    "__enter__": "with td.lock_(): pass",
    "__exit__": "with td.flatten_keys(): pass",
    "refine_names": "td.refine_names('row')",
    "rename": "td.rename('sample')",
    "rename_": Case("td.rename_('sample')", "td.names = ['row']"),
}

KEYS: Table = {
    "__getitem__:key": "td['a3']",
    "__getitem__:nested_key": "td['left', 'b1']",
    "__setitem__:key": "td['a0'] = tensor",
    "__setitem__:nested_key": "td['left', 'b0'] = tensor",
    "__setitem__:container": "td['left'] = side",
    "__delitem__": Case("del td['a0']", "td.set('a0', tensor)"),
    "__contains__": "'a3' in td",
    "__contains__:nested_key": "('left', 'b1') in td",
    "__getattr__": Case("td.a3", only="record"),
    "__setattr__": Case("td.a0 = tensor", only="record"),
    "get": "td.get('a3')",
    "get:nested_key": "td.get(('left', 'b1'))",
    "get:default": "td.get('missing', None)",
    "set": "td.set('a0', tensor)",
    "set:new_key": Case("td.set('new', tensor)", "td.pop('new', None)"),
    "setdefault": "td.setdefault('a0', tensor)",
    "set_non_tensor": "td.set_non_tensor('note', 'text')",
    "get_non_tensor": "with_text.get_non_tensor('text')",
    "non_tensor_items": "list(with_text.non_tensor_items())",
    "filter_non_tensor_data": "with_text.filter_non_tensor_data()",
    **each("keys values items", "list(td.{}())"),
    **each("keys values items", "list(td.{}(True, True))", name="{}:leaves"),
    **each("del_ pop", "td.{}('a0')", setup="td.set('a0', tensor)"),
    "popitem": Case("td.popitem()", "td.set('new', tensor)"),
    "clear": on_copy("td.clear()"),
    "create_nested": Case("td.create_nested('new')", "td.pop('new', None)"),
    "filter_empty_": Case("td.filter_empty_()", "td.create_nested('new')"),
    **each("select exclude", "td.{}('a0', 'a1', ('left', 'b0'))"),
    "select:inplace": on_copy("td.select('a0', 'a1', ('left', 'b0'), inplace=True)"),
    "exclude:inplace": on_copy("td.exclude('a0', 'a1', ('left', 'b0'), inplace=True)"),
    "separates": on_copy("td.separates('a0', 'a1')"),
    "split_keys": "td.split_keys(['a0', 'a1'], ['left'])",
    "flatten_keys": "td.flatten_keys()",
    "unflatten_keys": "flat.unflatten_keys()",
    "rename_key_": Case("td.rename_key_('a0', 'new')", "td.set('a0', tensor).pop('new', None)"),
    "rename_keys": on_copy("td.rename_keys({'a0': 'new'})"),
    "replace": "td.replace(a0=tensor)",
    "update": "td.update(other)",
    "update:dict": "td.update(source)",
    "update:empty": Case("target.update(td)", "target = TensorDict({}, [n])"),
    "tensordict.merge_tensordicts": "tensordict.merge_tensordicts(td, other)",
}

READS: Table = {
    "__getitem__:row": "td[3]",
    "__getitem__:slice": "td[span]",
    "__getitem__:index": "td[index]",
    "__getitem__:list": "td[[1, 5, 5, 2]]",
    "__getitem__:mask": "td[mask]",
    "__getitem__:new_axis": "td[None]",
    "__getitem__:ellipsis": "grid[..., 1]",
    "__getitem__:two_dims": "grid[1:3, 2]",
    "__getitems__": "td.__getitems__([1, 5, 5, 2])",
    "__iter__": "list(short)",
    "get_at": "td.get_at('a0', index)",
    "gather": "td.gather(0, index)",
    "masked_select": "td.masked_select(mask)",
    "masked_fill": "td.masked_fill(mask, 1)",
    "where": "td.where(mask, other)",
    "where:scalar": "td.where(mask, 0)",
    "tensordict.group_by": "tensordict.group_by(labelled, 'label')",
}

WRITES: Table = {
    "__setitem__:row": "td[3] = row",
    "__setitem__:slice": "td[span] = rows",
    "__setitem__:index": "td[index] = rows",
    "__setitem__:mask": "td[mask] = masked_rows",
    "__setitem__:dict": "td[span] = source_rows",
    "__setitem__:scalar": "td[span] = 1",
    "set_": "td.set_('a0', tensor)",
    "set:inplace": "td.set('a0', tensor, inplace=True)",
    "set_at_": "td.set_at_('a0', tensor_rows, index)",
    "set_at_:slice": "td.set_at_('a0', tensor_rows, span)",
    **each("update_ copy_", "td.{}(other)"),
    "update:inplace": "td.update(other, inplace=True)",
    **each("update_at_ copy_at_", "td.{}(rows, span)"),
    "update_at_:index": "td.update_at_(rows, index)",
    "fill_": "td.fill_('a0', 1)",
    "fill_:nested": "td.fill_('left', 1)",
    "zero_": "td.zero_()",
    "masked_fill_": "td.masked_fill_(mask, 1)",
    "apply_": Case("td.apply_(double)", RESTORE),
    "load_state_dict": "td.load_state_dict(state_dict)",
}

SHAPE: Table = {
    **each("reshape view", "td.{}(4, n // 4)"),
    "flatten": "grid.flatten(0, 1)",
    "unflatten": "td.unflatten(0, (4, n // 4))",
    "squeeze": "column.squeeze(1)",
    "unsqueeze": "td.unsqueeze(0)",
    "expand": "td.expand(2, n)",
    "expand_as": "td.expand_as(pair)",
    "broadcast_to": "td.broadcast_to((2, n))",
    **each("atleast_1d atleast_2d atleast_3d", "td.{}()"),
    **each("permute transpose swapaxes swapdims moveaxis movedim", "grid.{}(1, 0)"),
    **each("fliplr flipud rot90", "grid.{}()"),
    "flip": "td.flip((0,))",
    "roll": "td.roll(3, 0)",
    "narrow": "td.narrow(0, 2, n // 2)",
    "repeat": "td.repeat(2)",
    "repeat_interleave": "td.repeat_interleave(2, dim=0)",
    "tile": "td.tile((2,))",
    "pad": "td.pad([1, 2])",
    "tensordict.pad": "tensordict.pad(td, [1, 2])",
}

JOINS: Table = {
    **each("stack cat lazy_stack maybe_dense_stack", "TensorDict.{}([td, other])"),
    **each(
        "stack cat lazy_stack maybe_dense_stack dense_stack_tds pad_sequence",
        "tensordict.{}([td, other], 0)",
        name="tensordict.{}",
    ),
    "stack:32_rows": "TensorDict.stack(many_rows)",
    "stack:out": "TensorDict.stack([td, other], out=pair)",
    **each("stack cat", "torch.{}([td, other])", name="__torch_function__:{}"),
    "tensordict.pad_sequence:uneven": "tensordict.pad_sequence([td, rows], return_mask=True)",
    "tensordict.unpad_sequence": "tensordict.unpad_sequence(padded)",
    "tensordict.collate": "tensordict.collate(many_rows)",
    **each("chunk tensor_split", "td.{}(4)"),
    "split": "td.split(n // 4)",
    "unbind": "short.unbind(0)",
    "to_lazystack": "short.to_lazystack(0)",
    "densify": "td.densify()",
    "to_padded_tensor": "td.to_padded_tensor()",
    **each("cat_from_tensordict stack_from_tensordict", "td.{}(1)"),
    **each(
        "cat_tensors stack_tensors", "td.{}('a0', 'a4', out_key='new', dim=1, keep_entries=True)"
    ),
    "pack": "td.pack()[0]",
    "append": Case("td.append(row)", "td = new_container()", only="lazy"),
    "extend": Case("td.extend([row, row])", "td = new_container()", only="lazy"),
    "insert": Case("td.insert(0, row)", "td = new_container()", only="lazy"),
}

UNARY_MATHS: Table = {
    **each(UNARY, "td.{}()"),
    **each("isfinite isnan isneginf isposinf isreal", "td.{}()"),
    "__abs__": "abs(td)",
    "__neg__": "-td",
    "__invert__": "~flags",
    "softmax": "td.softmax(0)",
    "apply": "td.apply(double)",
    "named_apply": "td.named_apply(double_named)",
}

ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
LOGIC = {"and": "&", "or": "|", "xor": "^"}

BINARY_MATHS: Table = {
    **each(BINARY + " mod rsub", "td.{}(other)"),
    **each(BINARY, "td.{}(2)", name="{}:scalar"),
    "add:alpha": "td.add(other, alpha=2)",
    **each("bitwise_and logical_and", "flags.{}(other_flags)"),
    **each("addcdiv addcmul", "td.{}(other, other, value=2)"),
    "lerp": "td.lerp(other, 0.25)",
    "clamp": "td.clamp(0.4, 0.6)",
    "apply:two": "td.apply(torch.add, other)",
    **{f"__{name}__": f"td {sign} other" for name, sign in (ARITHMETIC | COMPARISONS).items()},
    **{f"__{name}__:scalar": f"td {sign} 2" for name, sign in ARITHMETIC.items()},
    **{f"__r{name}__": f"2 {sign} td" for name, sign in ARITHMETIC.items()},
    **{f"__{name}__": f"flags {sign} other_flags" for name, sign in LOGIC.items()},
    **{f"__r{name}__": f"True {sign} flags" for name, sign in LOGIC.items()},
    "__mod__": "td % other",
    "__add__:tensor": "td + weights",
    "__mul__:0d_tensor": "td * tensor_0d",
    "__eq__:scalar": "td == 1",
    "__gt__:scalar": "td > 0.5",
}

IN_PLACE_MATHS: Table = {
    **each(UNARY, "td.{}_()", name="{}_", setup=RESTORE),
    **each(BINARY, "td.{}_(other)", name="{}_", setup=RESTORE),
    **each(BINARY, "td.{}_(2)", name="{}_:scalar", setup=RESTORE),
    **each("addcdiv_ addcmul_", "td.{}(other, other, value=2)", setup=RESTORE),
    **{f"__i{name}__": Case(f"td {sign}= other", RESTORE) for name, sign in ARITHMETIC.items()},
    "__iadd__:scalar": Case("td += 1", RESTORE),
    "add_:alpha": Case("td.add_(other, alpha=2)", RESTORE),
    "lerp_": Case("td.lerp_(other, 0.25)", RESTORE),
}

REDUCTIONS: Table = {
    **each("sum nansum mean nanmean std var amax amin max min norm", "td.{}()"),
    **each("sum mean std amax max min cummax cummin logsumexp", "td.{}(dim=0)", name="{}:dim"),
    **each("sum mean", "td.{}(reduce=True)", name="{}:reduce"),
    "sum:feature": "td.sum(dim='feature')",
    "prod": "td.prod(dim='feature')",  # The product of a whole entry would underflow.
    "quantile": "td.quantile(0.5)",
    **each("all any", "flags.{}()"),
    **each("all any", "flags.{}(dim=0)", name="{}:dim"),
    **each("assert_close assert_allclose_td", "tensordict.{}(td, equal)", name="tensordict.{}"),
}

CONVERSIONS: Table = {
    **each(DTYPES, "td.{}()"),
    "type": "td.type(torch.float64)",
    "to:dtype": "td.to(torch.float64)",
    "to:device": "td.to('cpu')",
    "to:meta": "td.to('meta')",
    **each("cpu as_tensor numpy to_dict to_namedtuple state_dict", "td.{}()"),
    "to_pytree": "from_pytree.to_pytree()",
    "to_struct_array": "table.to_struct_array()",
    "tolist": "short.tolist()",
    "to_pandas": "table.to_pandas()",
    "from_pandas": "TensorDict.from_pandas(data_frame)",
    "tensordict.to_arrow": "tensordict.to_arrow(table)",
    "tensordict.from_arrow": "tensordict.from_arrow(arrow_table)",
}

MODULES: Table = {
    "requires_grad_": Case("td.requires_grad_()", "td.requires_grad_(False)"),
    "backward": Case("loss.backward()", "loss = trained.sum()"),
    "grad": "trained.grad",
    "zero_grad": Case("trained.zero_grad()", "trained.sum().backward()"),
    "from_module": "TensorDict.from_module(module)",
    "from_modules": "TensorDict.from_modules(module, other_module)",
    "to_module": "parameters.to_module(module)",
    "to_module:with": "with parameters.to_module(module): pass",
}

FILES: Table = {
    **each("save dumps memmap memmap_like", "td.{}(path)", setup="path = new_path()"),
    "memmap_": Case("td.memmap_(path)", "td, path = new_container(), new_path()"),
    **each("load load_memmap", "TensorDict.{}(store)"),
    "load_memmap_": Case("target.load_memmap_(store)", "target = new_container()"),
    "memmap_refresh_": "mapped.memmap_refresh_()",
    "saved_path": "mapped.saved_path",
    "make_memmap": Case(
        "target.make_memmap('new', (n, 4), dtype=torch.float32)", "target = new_store()"
    ),
    "make_memmap_from_tensor": Case(
        "target.make_memmap_from_tensor('new', tensor)", "target = new_store()"
    ),
    "make_memmap_from_storage": Case(
        "target.make_memmap_from_storage('new', storage, (n, 4), dtype=torch.float32)",
        "target = new_store(); storage = new_storage(target)",
    ),
    "share_memory_": on_copy("td.share_memory_()"),
    "consolidate": "td.consolidate()",
    "consolidate:file": to_new_path("td.consolidate(path)"),
    "from_consolidated": "TensorDict.from_consolidated(file_from(td.consolidate))",
    "__reduce__": "pickle.loads(pickle.dumps(td))",
    **each("to_h5 to_zarr", "td.{}(path)", setup="path = new_path()"),
    **each("to_csv to_json to_parquet", "table.{}(path)", setup="path = new_path()"),
    # These two open their file lazily, so the statement also reads it.
    **each("h5 zarr", "TensorDict.from_{0}(file_from(td.to_{0})).to_dict()", name="from_{}"),
    **each("csv json parquet", "TensorDict.from_{0}(file_from(table.to_{0}))", name="from_{}"),
    **each(
        "save memmap", "tensordict.{}(td, path)", name="tensordict.{}", setup="path = new_path()"
    ),
    "tensordict.to_safetensors": to_new_path("tensordict.to_safetensors(td, path)"),
    "tensordict.from_safetensors": "tensordict.from_safetensors(safetensors_file)",
    "tensordict.append_memmap": Case(
        "tensordict.append_memmap(path, rows)", "path = new_path(); td.save(path)"
    ),
    "tensordict.pack_memmap": to_new_path("tensordict.pack_memmap(store, path)"),
    "tensordict.unpack_memmap": to_new_path("tensordict.unpack_memmap(archive, path)"),
    **each(
        "is_memmap_archive refresh_archive_checksums",
        "tensordict.{}(archive)",
        name="tensordict.{}",
    ),
}

UTILITIES: Table = {
    **each("is_non_tensor is_tensor_collection is_tensorclass", "tensordict.{}(td)"),
    **each("default_is_leaf is_leaf_nontensor", "tensordict.{}(torch.Tensor)"),
    **each("is_bool is_floating is_inexact is_integer", "tensordict.{}(tensor)"),
    **each("capture_non_tensor_stack lazy_legacy list_to_stack", "tensordict.{}()"),
    **each("unravel_key unravel_key_to_tuple", "tensordict.{}(('left', ('b0',)))"),
    "unravel_key_list": "tensordict.unravel_key_list(['a0', ('left', ('b0',))])",
    "get_printoptions": "tensordict.get_printoptions()",
    "parse_tensor_dict_string": "tensordict.parse_tensor_dict_string(printed)",
    "tensorclass": Case("tensordict.tensorclass(cls)", "cls = new_class()"),
    "as_tensordict_module": "tensordict.as_tensordict_module(in_keys=['a0'], out_keys=['a1'])",
}

FAMILIES: dict[str, Table] = {
    "constructors": CONSTRUCTORS,
    "attributes": ATTRIBUTES,
    "keys": KEYS,
    "reads": READS,
    "writes": WRITES,
    "shape": SHAPE,
    "joins": JOINS,
    "unary": UNARY_MATHS,
    "binary": BINARY_MATHS,
    "inplace": IN_PLACE_MATHS,
    "reductions": REDUCTIONS,
    "conversions": CONVERSIONS,
    "modules": MODULES,
    "files": FILES,
    "utilities": {f"tensordict.{name}": case for name, case in UTILITIES.items()},
}
# These write into existing arrays, after checking that the whole write will succeed.
IN_PLACE_FAMILIES = {"writes", "inplace"}

# The module has a function for each of these class methods, with the same arguments.
ALSO_FUNCTIONS = """from_any from_consolidated from_csv from_dataclass from_dict from_h5 from_json
    from_module from_modules from_namedtuple from_pandas from_parquet from_pytree from_struct_array
    from_tuple from_zarr fromkeys load load_memmap"""

# What the containers other than the plain one run by default.
SAMPLE = """
    __init__ __init__:device __init__:names __init__:container from_dict empty new_zeros clone
    clone:shallow copy contiguous detach to_tensordict __deepcopy__

    batch_size device dtype names depth sorted_keys bytes numel is_contiguous is_empty __len__
    __repr__ names:set lock_ unlock_ rename

    __getitem__:key __getitem__:nested_key __setitem__:key __setitem__:nested_key __contains__ get
    set keys items:leaves values pop select exclude flatten_keys rename_key_ replace update

    __getitem__:row __getitem__:slice __getitem__:index __getitem__:mask __getitem__:two_dims
    __iter__ get_at gather masked_select masked_fill where

    __setitem__:row __setitem__:slice __setitem__:index __setitem__:mask __setitem__:scalar set_
    set_at_ update_ copy_ update:inplace update_at_ fill_ zero_ masked_fill_ apply_

    reshape view flatten unflatten squeeze unsqueeze expand permute transpose flip roll narrow
    repeat pad

    stack cat lazy_stack stack:32_rows stack:out tensordict.pad_sequence chunk split unbind densify
    cat_from_tensordict

    abs exp sqrt sigmoid __neg__ isnan __invert__ softmax apply named_apply

    __add__ __add__:scalar __add__:tensor __mul__ __rmul__ __truediv__ __pow__:scalar __eq__
    __gt__:scalar __and__ add:alpha maximum clamp lerp addcmul apply:two

    abs_ neg_ exp_ sqrt_ add_ add_:scalar add_:alpha mul_ mul_:scalar div_ clamp_max_:scalar lerp_
    addcmul_ __iadd__

    sum sum:dim sum:reduce sum:feature mean mean:dim std amax max:dim norm all any

    float double half to:dtype to:device cpu numpy to_dict state_dict tolist

    requires_grad_ backward grad zero_grad

    save load consolidate share_memory_ __reduce__

    tensordict.is_tensor_collection tensordict.is_tensorclass
"""

NOT_TIMED = {
    "needs several processes; distributed.py times the transport": """all_gather all_reduce
        broadcast from_remote_init gather_and_stack init_remote irecv isend recv reduce scatter
        send""",
    "needs a GPU; the transfer group times the copies": "cuda pin_memory record_stream",
    "runs in a pool of processes": "map map_iter",
    "always raises": "__bool__",
    "is a hook of the class": "__class_getitem__ __init_subclass__ __subclasshook__",
}

# For each reason, patterns for the names of the cases whose results differ from the peer's.
KNOWN_DIFFERENCES = {
    "the peer's memory is uninitialized": "*/new_empty",
    "addresses differ between processes": "*/data_ptr",
    "the repr and its options differ": "*/__repr__ */tensordict.get_printoptions",
    "the result is a decorator": "*/tensordict.as_tensordict_module",
    "the peer's jagged tensor has offsets and a symbolic length": """mixed_[fl]*/bytes
        mixed_[fl]*/to:meta mixed_[fl]*/to_padded_tensor""",
    "the peer keeps, drops or overwrites a string where we do not": """mixed*/attrs mixed*/separates
        mixed*/__eq__:scalar mixed*/__ror__ mixed*/__rxor__ mixed*/__setitem__:scalar""",
    "the peer reads strings from HDF5 as bytes": "mixed*/*_h5",
    "the peer's `in` does not find the fields of a record": "record/__contains__*",
    "the peer's lazy stack has no saved path": "lazy/saved_path",
}


@dataclass(frozen=True)
class ApiWorkload:
    """A case on one container. `is_default` is false if it runs only on request."""

    container: str
    family: str
    case: Case
    is_default: bool


def list_cases() -> dict[str, tuple[str, Case]]:
    """Return the family and the case of each name."""
    cases = {}
    for family, table in FAMILIES.items():
        for name, case in table.items():
            cases[name] = (family, case if isinstance(case, Case) else Case(case))
    for name in ALSO_FUNCTIONS.split():
        family, case = cases[name]
        statement = case.statement.replace("TensorDict.", "tensordict.")
        cases[f"tensordict.{name}"] = (family, Case(statement, case.setup))
    return cases


def list_workloads() -> dict[str, ApiWorkload]:
    """Return every case on every container that it applies to, under "api/container/case"."""
    cases, sample = list_cases(), set(SAMPLE.split())
    if unknown := sample - cases.keys():
        raise ValueError(f"SAMPLE names cases that do not exist: {sorted(unknown)}")
    workloads = {}
    for container in CONTAINERS:
        for name, (family, case) in cases.items():
            if case.only in (None, container):
                is_default = container in ("plain", case.only) or name in sample
                workload = ApiWorkload(container, family, case, is_default)
                workloads[f"api/{container}/{name}"] = workload
    return workloads


def without_a_case(names: set[str]) -> list[str]:
    """Return the public names that have neither a case nor a reason in `NOT_TIMED`."""
    timed = {name.partition(":")[0] for name in list_cases()}
    excused = {name for group in NOT_TIMED.values() for name in group.split()}
    return sorted(names - timed - excused)


API_WORKLOADS = list_workloads()
