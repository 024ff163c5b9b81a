"""Tensors that view a file or shared memory."""

import math
import operator
import os
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self, TypeVar

import torch

from tensordict import TensorDict
from tensordict.backend import MemoryMap
from tensordict_torch._private import disabled_torch_function, is_view

Tensor = torch.Tensor
T = TypeVar("T", bound=Tensor)


class MemoryMappedTensor(Tensor):
    """A tensor whose data is in a memory-mapped file, or in shared memory if it has no `filename`.

    A slice of it is also a `MemoryMappedTensor`. Other operations return ordinary tensors.
    `multiprocessing` sends it to another process without copying the data. Any other pickle
    contains a copy of the values.

    Example:
        >>> buffer = MemoryMappedTensor.zeros(3, 2, filename=f"{tempfile.mkdtemp()}/x.memmap")
        >>> buffer[1] = 5
        >>> MemoryMappedTensor.from_filename(buffer.filename, torch.float32, (3, 2)).sum()
        tensor(10.)
    """

    __torch_function__ = disabled_torch_function

    @property
    def filename(self) -> str:
        """The absolute path of the file. Reading it raises `RuntimeError` if there is no file."""
        mapping = _mapping_of(self)
        if mapping is None or mapping.path is None:
            raise RuntimeError(
                "The tensor has no file. To get one, pass filename= when you create the tensor."
            )
        return mapping.path

    @classmethod
    def _over(cls, mapping: MemoryMap | None, shape: torch.Size, dtype: torch.dtype) -> Self:
        if mapping is None:
            return torch.empty(shape, dtype=dtype).as_subclass(cls)
        return torch.from_numpy(mapping.bytes()).view(dtype).view(shape).as_subclass(cls)

    @classmethod
    def from_filename(
        cls,
        filename: Any,
        dtype: torch.dtype,
        shape: Any,
        index: Any = None,
        mode: str | None = None,
    ) -> Self:
        """Memory-map an existing file that holds the raw elements of a tensor.

        Args:
            filename: The path of the file.
            dtype: The dtype of the elements.
            shape: The shape of the tensor in the file.
            index: An index to apply to the tensor. By default you get the entire tensor.
            mode: How to open the file, as in `load_memmap`.
        """
        shape = _shape_of((shape,))
        size = shape.numel() * dtype.itemsize
        mapping = MemoryMap.open(_real_path(filename), size, mode) if size else None
        tensor = cls._over(mapping, shape, dtype)
        return tensor if index is None else tensor[index]  # type: ignore[return-value]

    @classmethod
    def zeros(
        cls,
        *size: Any,
        shape: Any = None,
        dtype: torch.dtype | None = None,
        device: Any = None,
        filename: Any = None,
        existsok: bool = False,
    ) -> Self:
        """Create a tensor of zeros in a new file or in shared memory.

        Args:
            *size: The shape, as several integers or as one sequence.
            shape: The shape as a keyword, instead of `size`.
            dtype: The dtype. The default is torch's default dtype.
            device: Only the CPU is supported.
            filename: The file to create. Without one, the tensor is in shared memory.
            existsok: If True, replace the file if it exists. Tensors that already map the old file
                keep their old data. By default, an existing file raises an error.
        """
        return cls._allocated(size or (shape,), dtype, device, filename, existsok, None)

    empty = zeros

    @classmethod
    def _allocated(
        cls, size: Any, dtype: Any, device: Any, filename: Any, existsok: bool, value: Any
    ) -> Self:
        if device is not None and torch.device(device).type != "cpu":
            raise RuntimeError(
                f"A MemoryMappedTensor must be on the CPU, but device is {device}. Remove device=."
            )
        shape, dtype = _shape_of(size), dtype or torch.get_default_dtype()
        nbytes = math.prod(shape) * dtype.itemsize
        if filename is None:
            return _filled(
                cls._over(MemoryMap.anonymous(nbytes) if nbytes else None, shape, dtype), value
            )
        path = _real_path(filename)
        if os.path.islink(filename) and os.path.exists(path):
            raise RuntimeError(
                f"{filename} is a symbolic link, and writing there would replace {path}. "
                "Pass that path as filename, or remove the link."
            )
        if not existsok and os.path.exists(path):
            raise RuntimeError(f"The file {path} already exists. Pass existsok=True to replace it.")
        temporary = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            with open(temporary, "xb") as file:
                file.truncate(nbytes)
            _filled(cls.from_filename(temporary, dtype, shape), value)
            # Write the new data to disk first, so that a crash cannot lose both versions.
            if nbytes and os.path.exists(path):
                MemoryMap.open(temporary, nbytes).flush()
            try:
                os.replace(temporary, path)
            except PermissionError as error:
                error.add_note(
                    "Windows cannot replace a file while it is memory-mapped. "
                    "Delete the tensors that map it first."
                )
                raise
        except BaseException:
            if os.path.exists(temporary):
                os.unlink(temporary)
            raise
        return cls.from_filename(path, dtype, shape)

    @classmethod
    def full(
        cls,
        *size: Any,
        fill_value: Any,
        shape: Any = None,
        dtype: torch.dtype | None = None,
        device: Any = None,
        filename: Any = None,
        existsok: bool = False,
    ) -> Self:
        """Like `zeros`, with `fill_value` in every element."""
        return cls._allocated(size or (shape,), dtype, device, filename, existsok, fill_value)

    @classmethod
    def ones(cls, *size: Any, **options: Any) -> Self:
        """Like `zeros`, with ones."""
        return cls.full(*size, fill_value=1, **options)

    @classmethod
    def zeros_like(cls, input: Tensor, *, filename: Any = None) -> Self:
        """Like `zeros`, with the shape and dtype of `input`."""
        return cls.zeros(input.shape, dtype=input.dtype, filename=filename)

    empty_like = zeros_like

    @classmethod
    def full_like(cls, input: Tensor, fill_value: Any, *, filename: Any = None) -> Self:
        """Like `full`, with the shape and dtype of `input`."""
        return cls.full(input.shape, fill_value=fill_value, dtype=input.dtype, filename=filename)

    @classmethod
    def ones_like(cls, input: Tensor, *, filename: Any = None) -> Self:
        """Like `ones`, with the shape and dtype of `input`."""
        return cls.full_like(input, 1, filename=filename)

    @classmethod
    def from_tensor(
        cls,
        input: Tensor,
        *,
        filename: Any = None,
        existsok: bool = False,
        copy_existing: bool = False,
        copy_data: bool = True,
        shape: Any = None,
    ) -> Self:
        """Copy a tensor to a file or to shared memory. If it is already there, return it as it is.

        Args:
            input: The tensor.
            filename: The file to create. Without one, the copy is in shared memory.
            existsok: If True, replace the file if it exists.
            copy_existing: If True, allow `input` to be a tensor that maps a different file. By
                default, that raises an error.
            copy_data: If False, use only the shape and dtype of `input`, and fill with zeros.
            shape: A shape to broadcast the tensor to.
        """
        if not isinstance(input, Tensor) or input.is_nested:
            found = "a nested tensor" if isinstance(input, Tensor) else type(input).__name__
            raise TypeError(
                f"from_tensor needs a dense torch tensor, got {found}. To memory-map other "
                "values, put them in a TensorDict and call memmap()."
            )
        if input.requires_grad:
            raise RuntimeError(
                "Cannot memory-map a tensor that requires a gradient. Call detach() first."
            )
        mapping = _mapping_of(input)
        if isinstance(input, cls) and mapping is not None:
            wanted = filename and _real_path(filename)
            if wanted == mapping.path and mapping.is_shared and shape is None and copy_data:
                return input
            if wanted and mapping.path not in (None, wanted) and not copy_existing:
                raise RuntimeError(
                    f"The tensor already maps the file {mapping.path}. "
                    f"Pass copy_existing=True to copy it to {wanted}."
                )
        size = (input.shape if shape is None else shape,)
        return cls._allocated(
            size, input.dtype, None, filename, existsok, input if copy_data else None
        )

    @classmethod
    def from_storage(
        cls, storage: Any, *, shape: Any = None, dtype: torch.dtype | None = None, index: Any = None
    ) -> Self:
        """Return a tensor that maps the same file as a torch storage.

        Args:
            storage: A storage that maps a file, from the start of the file.
            shape: The shape. By default, the result is a vector of all the elements.
            dtype: The dtype. The default is int64.
            index: An index to apply to the tensor. By default you get the entire tensor.
        """
        mapping = MemoryMap.containing(storage.data_ptr())
        filename, dtype = storage.filename or (mapping and mapping.path), dtype or torch.int64
        if not filename or (mapping is not None and mapping.address != storage.data_ptr()):
            raise RuntimeError(
                "The storage does not map a file from its start. "
                "To copy a tensor into a file, use from_tensor."
            )
        shape = (storage.nbytes() // dtype.itemsize,) if shape is None else shape
        return cls.from_filename(filename, dtype, shape, index)

    # Views keep this class. If an ordinary tensor were sent to another process, torch would move
    # its entire storage to shared memory, and it would stop mapping the file.

    def _still_mapped(self, result: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not is_view(result):
            return result
        return result.as_subclass(MemoryMappedTensor)

    def __getitem__(self, index: Any) -> Tensor:
        return self._still_mapped(Tensor.__getitem__(self, index))

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        return tuple(map(self._still_mapped, Tensor.unbind(self, dim)))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        return tuple(map(self._still_mapped, Tensor.chunk(self, chunks, dim)))

    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        return tuple(map(self._still_mapped, Tensor.split(self, split_size, dim)))  # type: ignore[no-untyped-call]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


def _real_path(filename: Any) -> str:
    text = os.fsdecode(filename)
    if "://" in text:
        raise RuntimeError(
            f"{text} is a URL, and a mapped tensor needs a local path. To upload the tensor, "
            "put it in a TensorDict and call save(url)."
        )
    return os.path.realpath(text)


def _mapping_of(tensor: Tensor) -> MemoryMap | None:
    return MemoryMap.containing(tensor.data_ptr()) if tensor.is_cpu and tensor.numel() else None


def _shape_of(size: tuple[Any, ...]) -> torch.Size:
    sizes = size[0] if len(size) == 1 and not isinstance(size[0], int) else size
    if sizes is None or getattr(sizes, "ndim", 1) != 1:
        raise TypeError(
            f"The shape must be a sequence of integers, got {sizes!r}. "
            "For a nested tensor, use TensorDict.make_memmap."
        )
    return torch.Size([int(n) for n in sizes])


def _filled(tensor: T, value: Any) -> T:
    if isinstance(value, Tensor):
        tensor.copy_(value)
    elif value is not None:
        tensor.fill_(value)
    return tensor


ForkingPickler.register(MemoryMappedTensor, lambda x: (operator.getitem, (TensorDict(x=x), "x")))
