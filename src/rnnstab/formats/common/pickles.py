"""Read a pickle's opcodes as data. Nothing is imported, looked up or called.

Lists, tuples, dicts and plain values come out as themselves. Whatever unpickling would import or
call comes out as an inert record of that request.
"""

import pickletools
from dataclasses import dataclass
from typing import IO, Any

from rnnstab.errors import InputError

MAX_OPCODES = 20_000_000
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}
LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")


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


@dataclass(eq=False, repr=False)
class Persistent:
    """A reference to something stored outside the pickle."""

    key: Any


class Parser:
    """Gathers the `functions` that unpickling would call, and the keys of outside `references`."""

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
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
                return
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
                return
            case "POP" | "POP_MARK":
                self._last(1) if code == "POP" else self._marked()
                return
            case "BINGET" | "LONG_BINGET":
                value = self.memo[argument]
            case "TUPLE" | "FROZENSET":
                value = tuple(self._marked())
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
                if code == "REDUCE":
                    self.functions.add(function.name)
            case "BUILD":
                value, state = self._last(2)
                value.state = state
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


def _update(target: dict[Any, Any], items: list[Any]) -> None:
    # Other keys name no weight, and hashing deeply nested tuples would overflow the C stack.
    for key, value in zip(items[::2], items[1::2], strict=True):
        target[key if isinstance(key, str | int) else f"item{len(target)}"] = value
