"""Turns LLVM modules into machine code, which it keeps on disk and loads.

Numba has a cache too, but importing Numba to read it takes longer than all else that a first prediction does.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding
from platformdirs import user_cache_path

from nlp_lstm.kernels.cpu import processor

_FOLDER = Path(__file__).parent
# Files beside this package that shape what is compiled.
_OTHER_SOURCES = ("program.py", "ctc.py")
_CHECKSUM_BYTES = 32
_lock = threading.RLock()
_addresses: dict[str, int] = {}


def address(description: str, write: Callable[[str], list[str]]) -> int:
    """Of a C function that takes a pointer to integers.

    `write` gives the LLVM modules that define it under a name. `description` must tell apart all that they can
    depend on, besides the source files and the processor.
    """
    name = "kernel_" + hashlib.sha256(_edition() + description.encode()).hexdigest()[:24]
    with _lock:
        if name not in _addresses:
            code = _read(name) or _store(name, _compile(name, write(name)))
            _loader().add_object_file(binding.ObjectFileRef.from_data(code))
            _loader().finalize_object()
            _addresses[name] = _loader().get_function_address(name)
        return _addresses[name]


@cache
def _edition() -> bytes:
    sources = [*sorted(_FOLDER.rglob("*.py")), *map(_FOLDER.with_name, _OTHER_SOURCES)]
    target = (binding.get_process_triple(), processor.NAME, processor.FEATURES, binding.llvm_version_info)
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + repr(target).encode()).digest()


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(processor.NAME, processor.FEATURES, opt=3, jit=True)


@cache
def _loader() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


def _compile(name: str, texts: list[str]) -> bytes:
    machine, module = _machine(), binding.parse_assembly("")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for text in texts:
        part = binding.parse_assembly(text)
        part.triple, part.data_layout = module.triple, module.data_layout
        module.link_in(part)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _folders() -> Iterator[Path]:
    """Where Numba keeps its own."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "nlp_lstm")
    yield _FOLDER / "__pycache__"
    with suppress(RuntimeError):  # A container's user may have no home.
        yield user_cache_path("numba") / "nlp_lstm"


def _read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            content = (folder / name).read_bytes()
            if hashlib.sha256(code := content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
                return code
    return None


def _store(name: str, code: bytes) -> bytes:
    """In the first folder that can be written, if any. The checksum exposes a file that is not whole yet."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(hashlib.sha256(code).digest() + code)
            break
    return code
