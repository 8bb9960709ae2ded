"""Read a pickle's opcodes as data. Nothing is imported, looked up or called.

Lists, tuples, dicts and plain values come out as themselves. Whatever unpickling would import or
call comes out as an inert record of that request.
"""

import math
import pickletools
import re
import sys
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files

MAX_OPCODES = 20_000_000
MAX_OPEN_CONTAINERS = 10_000  # Python itself stops pickling at a few hundred levels
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}
LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")
# What honest files ask of the standard library: rebuilders of data, classes of settings, and type
# hints. Other packages rebuild their objects, such as tables, with functions of any name.
ORDINARY = re.compile(
    r"(collections|pathlib|datetime|zoneinfo|array|copy_?reg)\..*|_codecs\.encode|re\._compile"
    r"|functools\.partial|logging\.getLogger|time\.struct_time|(?!subprocess\.).*\.[A-Z]\w*"
    r"|(__builtin__|builtins)\.(set|frozenset|bytes|bytearray|complex|slice|x?range|getattr|type)"
    r"|_?operator\.getitem"
)
STANDARD_LIBRARY = {*sys.stdlib_module_names, "__builtin__", "commands"}
JOBLIB_ARRAY = "joblib.numpy_pickle.NumpyArrayWrapper"


@dataclass(frozen=True)
class Global:
    name: str


@dataclass(eq=False, repr=False)
class Call:
    """`name(*arguments)`, with the `items` and `state` that were then put into the result."""

    name: str
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any = None

    @property
    def attributes(self) -> dict[Any, Any]:
        """The object's `__dict__`, if that is its state."""
        return self.state if isinstance(self.state, dict) else {}


@dataclass(eq=False, repr=False)
class Persistent:
    """A reference to something stored outside the pickle."""

    key: Any


class Parser:
    """Gathers the `functions` that unpickling would call, and the keys of outside `references`.

    A pickle that asks for more than data may change the weights as it opens, so it is refused.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.functions: set[str] = set()
        self.references: list[Any] = []

    def next(self) -> Any:
        """The value of the next pickle in the stream."""
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self.stream)):
            if count > MAX_OPCODES:
                raise InputError(f"the file is past the limit of {MAX_OPCODES:,} entries.")
            self._step(opcode.name, argument)
        standard = (name for name in self.functions if name.partition(".")[0] in STANDARD_LIBRARY)
        if unusual := sorted(name for name in standard if not ORDINARY.fullmatch(name)):
            raise InputError(
                f"its pickle asks to run {files.listing(unusual, 3)}, so it holds more than "
                "weights. Nothing was run. Do not unpickle it; ask for the weights alone."
            )
        return self.stack.pop()

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _step(self, code: str, argument: Any) -> None:
        value: Any
        match code:
            case "PROTO" | "FRAME" | "STOP":
                return
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
                return
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
                if len(self.outer) > MAX_OPEN_CONTAINERS:
                    raise InputError("the pickle is nested far deeper than any model.")
                return
            case "POP" | "POP_MARK":
                self._last(1) if code == "POP" else self._marked()
                return
            case "GET" | "BINGET" | "LONG_BINGET":
                value = self.memo[argument]
            case "TUPLE" | "FROZENSET":
                value = tuple(self._marked())
            case "LIST":
                value = self._marked()
            case "DICT":
                _update(value := {}, self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                value = tuple(self._last(int(code[-1])))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._last(1) if code == "APPEND" else self._marked()
                if isinstance(value := self.stack.pop(), list):
                    value.extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._last(2) if code == "SETITEM" else self._marked()
                value = self.stack.pop()
                _update(value.items if isinstance(value, Call) else value, items)
            case "GLOBAL":
                value = Global(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                value = Global(".".join(self._last(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._last(3 if code == "NEWOBJ_EX" else 2)
                if isinstance(function, Persistent):  # how legacy torch files name a module's class
                    function = function.key[1]
                value = Call(function.name, tuple(arguments), {})
                if function.name in ("copy_reg._reconstructor", "copyreg._reconstructor"):
                    value = Call(arguments[0].name, (), {})  # NEWOBJ, before protocol 2
                if code == "REDUCE":
                    self.functions.add(function.name)
            case "BUILD":
                value, state = self._last(2)
                value.state = state
                if value.name.endswith(JOBLIB_ARRAY):
                    state["content"] = self._joblib_content(state)
            case "BINPERSID":
                value = Persistent(self.stack.pop())
                self.references.append(value.key)
            case _ if code in CONSTANTS:
                value = CONSTANTS[code]
            case _ if code in EMPTY:
                value = EMPTY[code]()
            case _ if any(word in code for word in LITERALS):
                value = argument
            case _:
                raise ValueError(f"unexpected pickle opcode {code}")
        self.stack.append(value)

    def _joblib_content(self, header: dict[str, Any]) -> bytes | None:
        """joblib writes an array's bytes into the stream, right after its header."""
        dtype = dtype_of(header["dtype"])
        if dtype.hasobject:
            Parser(self.stream).next()
            return None
        if header.get("numpy_array_alignment_bytes") is not None:
            self.stream.read(self.stream.read(1)[0])
        return self.stream.read(math.prod(files.check_shape(header["shape"])) * dtype.itemsize)


def dtype_of(call: Call) -> np.dtype[Any]:
    """A pickled NumPy type. Records come out as plain bytes, or as objects if they hold any."""
    code, state = call.arguments[0], call.state
    if not isinstance(code, str) or not re.fullmatch(r"[a-zA-Z]\d{1,9}", code):
        return np.dtype("V1")
    if code[0] == "O" or (code[0] == "V" and state[7] & 1):
        return np.dtype(object)
    return np.dtype(code).newbyteorder(state[1])


def entries(node: Any) -> list[tuple[str, Any]]:
    """What a dict, list or tuple holds, by name."""
    pairs: Any = ()
    if isinstance(node, Call):
        pairs = node.items.items()
        if node.name == "collections.OrderedDict" and node.arguments:  # as Python 2 wrote it
            pairs = node.arguments[0]
    elif isinstance(node, dict | list | tuple):
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
    return [
        (str(key) if isinstance(key, str | int) else f"item{index}", value)
        for index, (key, value) in enumerate(pairs)
    ]


def _update(target: dict[Any, Any], items: list[Any]) -> None:
    # Other keys name no weight, and hashing deeply nested tuples would overflow the C stack.
    for key, value in zip(items[::2], items[1::2], strict=True):
        target[key if isinstance(key, str | int | Call) else f"item{len(target)}"] = value
