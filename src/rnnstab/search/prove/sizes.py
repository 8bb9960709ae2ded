"""Which proofs fit in memory and in the time."""

from rnnstab.budget import Budget
from rnnstab.program.operations import Activate, Program
from rnnstab.proofs.stable.relaxation import MAX_ENTRIES, dimensions
from rnnstab.proofs.stable.responses import MAX_KNOTS

MAX_VARIABLES = 8_000  # states and channels of a quadratic certificate: about 4 GB
# A window's steps each have their own channels, and memory must not grow with its square.
_UNROLLED, _MAX_UNROLLED_VARIABLES = 48, 600  # operations, and the limit from that many on
_FLOPS = 2e10  # a low estimate, used only to skip work that cannot end in time
_USUAL_KNOTS = 250


def affords_quadratic(program: Program, budget: Budget) -> bool:
    """Whether the quadratic certificate's states and channels fit in memory and in the time."""
    size, activations = program.state_size, sum(op.size for op in program.all(Activate))
    variables = size + activations + sum(op.size for op in program.gated)
    most = MAX_VARIABLES if len(program.operations) < _UNROLLED else _MAX_UNROLLED_VARIABLES
    return variables <= most and 60.0 * size**3 + 2.0 * variables**3 <= _FLOPS * budget.remaining


def affordable_knots(program: Program, budget: Budget) -> int:
    """How many knots of the l1 gains fit in a quarter of the work: they are summed again."""
    return int(min(budget.seconds / (4 * _knot_seconds(program)), MAX_KNOTS))


def affords_ranges(program: Program, budget: Budget) -> bool:
    count, variables = dimensions(program)
    fits = 0 < count * variables <= MAX_ENTRIES and affords_quadratic(program, budget)
    seconds = 4 * _USUAL_KNOTS * _knot_seconds(program)
    return fits and program.state_size > 0 and seconds < min(budget.seconds, budget.remaining)


def _knot_seconds(program: Program) -> float:
    count, variables = dimensions(program)
    return 2.0 * count * (program.state_size + 8) * (program.state_size + variables) / _FLOPS
