"""Turn the resource variables of a stateful model into inputs and outputs.

LiteRT gives no access to them, so runs could otherwise be neither reset nor compared.
"""

from typing import Any, NamedTuple

from rnnstab.errors import InputError

_CURE = "Convert it with its states as inputs and outputs"


class Variable(NamedTuple):
    """The tensors that hold it before and after a call; `written` is None if it never changes.

    `start` is the graph and number of the tensor that it starts from, with that tensor's bytes.
    """

    read: int
    written: int | None
    start: tuple[tuple[Any, int], bytes] | None


def operator_code(code: int, deprecated: int) -> int:
    """Old files have only the second field, which new ones cap at 127."""
    return max(code, deprecated)


def with_variables_exposed(schema: Any, model: Any, content: bytes) -> tuple[bytes, list[Variable]]:
    """The file without its variables, and where they went. Tensors keep their numbers."""
    kinds, entries = schema.BuiltinOperator, range(model.OperatorCodesLength())
    codes = [
        operator_code(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        for code in map(model.OperatorCodes, entries)
    ]
    if kinds.VAR_HANDLE not in codes:
        return content, []
    import flatbuffers

    whole = schema.ModelT.InitFromObj(model)
    graph, kept = whole.subgraphs[0], []
    handles = _handles(graph, codes, kinds)
    starts: dict[object, tuple[tuple[Any, int], bytes]] = {}
    first: dict[object, int] = {}  # the tensor that each variable is first read into
    latest: dict[object, int] = {}
    same: dict[int, int] = {}
    for operator in graph.operators:
        code = codes[operator.opcodeIndex]
        operator.inputs = [same.get(k, k) for k in _listed(operator.inputs)]
        if code == kinds.CALL_ONCE:
            starts |= _starts(model, whole, operator.builtinOptions.initSubgraphIndex, codes, kinds)
        elif code == kinds.READ_VARIABLE:
            name, into = handles[operator.inputs[0]], int(operator.outputs[0])
            if name not in latest:
                first[name] = latest[name] = into
            same[into] = latest[name]
        elif code == kinds.ASSIGN_VARIABLE:
            latest[handles[operator.inputs[0]]] = operator.inputs[1]
        elif code != kinds.VAR_HANDLE:
            if handles.keys() & operator.inputs:
                raise InputError(f"it passes a variable to a loop or a branch. {_CURE}.")
            kept.append(operator)
    _refuse_inner_variables(whole, codes, kinds)
    if any(same.get(k, k) != k for k in _listed(graph.outputs)):
        raise InputError(f"it reads a variable again to give it out. {_CURE}.")
    if first.keys() - starts.keys():
        raise InputError(f"it reads a variable that it gives no first value. {_CURE}.")
    variables = [
        Variable(read, None if latest[name] == read else latest[name], starts[name])
        for name, read in first.items()
    ]
    graph.operators, graph.inputs = kept, [*_listed(graph.inputs), *first.values()]
    written = (variable.written for variable in variables if variable.written is not None)
    graph.outputs = list(dict.fromkeys([*_listed(graph.outputs), *written]))
    builder = flatbuffers.Builder(len(content))
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output()), variables


def _listed(numbers: Any) -> list[int]:
    return [] if numbers is None else [int(number) for number in numbers]


def _handles(graph: Any, codes: list[int], kinds: Any) -> dict[int, object]:
    """The variable that each handle of a graph stands for."""
    return {
        int(op.outputs[0]): (op.builtinOptions.container or b"", op.builtinOptions.sharedName)
        for op in graph.operators or ()
        if codes[op.opcodeIndex] == kinds.VAR_HANDLE
    }


def _starts(
    model: Any, whole: Any, number: int, codes: list[int], kinds: Any
) -> dict[object, tuple[tuple[Any, int], bytes]]:
    """The constants that the graph which is run once assigns. It is emptied."""
    graph, found = whole.subgraphs[number], {}
    handles = _handles(graph, codes, kinds)
    for operator in graph.operators or ():
        if codes[operator.opcodeIndex] == kinds.VAR_HANDLE:
            continue
        place = int(operator.inputs[-1])
        stored = whole.buffers[graph.tensors[place].buffer].data
        if codes[operator.opcodeIndex] != kinds.ASSIGN_VARIABLE or stored is None:
            raise InputError(f"it computes its variables' first values. {_CURE}.")
        found[handles[int(operator.inputs[0])]] = (model.Subgraphs(number), place), bytes(stored)
    graph.operators = []
    return found


def _refuse_inner_variables(whole: Any, codes: list[int], kinds: Any) -> None:
    if any(_handles(graph, codes, kinds) for graph in whole.subgraphs[1:]):
        raise InputError(f"it uses variables in a loop, a branch or a second signature. {_CURE}.")
