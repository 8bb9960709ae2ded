"""The systems and conditions of Mandic and Chambers (2001), chapter 7, in their sound form."""

from rnnstab.chapter.autoregressive import TimeVaryingAR
from rnnstab.chapter.bounds import (
    Condition,
    column_sum_bound,
    conditions,
    gain_matrix,
    general_bound,
    jacobian_bound,
    narma_bound,
    row_sum_bound,
    spectral_bound,
    weight_bound,
)
from rnnstab.chapter.envelopes import (
    asymptotic_rate,
    bistable_biases,
    envelope_rate,
    error_envelope,
    gap_envelope,
    marginal_tanh_envelope,
)
from rnnstab.chapter.forms import general_form
from rnnstab.chapter.limits import certified_bound
from rnnstab.chapter.nesting import (
    Contraction,
    contracts,
    nest,
    nested_intervals,
    nested_lipschitz,
    stages_needed,
)
from rnnstab.chapter.randomness import AverageContraction, contraction_on_average, iterate_random
from rnnstab.solvers.iteration import steps_needed

__all__ = [
    "AverageContraction",
    "Condition",
    "Contraction",
    "TimeVaryingAR",
    "asymptotic_rate",
    "bistable_biases",
    "certified_bound",
    "column_sum_bound",
    "conditions",
    "contraction_on_average",
    "contracts",
    "envelope_rate",
    "error_envelope",
    "gain_matrix",
    "gap_envelope",
    "general_bound",
    "general_form",
    "iterate_random",
    "jacobian_bound",
    "marginal_tanh_envelope",
    "narma_bound",
    "nest",
    "nested_intervals",
    "nested_lipschitz",
    "row_sum_bound",
    "spectral_bound",
    "stages_needed",
    "steps_needed",
    "weight_bound",
]
