"""Seeded networks of every kind, for tests that must hold for all of them."""

import numpy as np
import scipy.sparse

import rnnstab as rs
from rnnstab.program.operations import trace


def _kinds(rng, n, m, scale):
    def recurrent(*shape):
        return scale * rng.standard_normal(shape) / np.sqrt(shape[-1])

    def free(*shape):
        return 0.5 * rng.standard_normal(shape)

    def plain(cls, blocks=1, inputs=m, columns=n, **options):
        rows = blocks * n
        return cls(recurrent(rows, columns), free(rows, inputs), free(rows), **options)

    def sparse():
        W = scipy.sparse.csr_array(recurrent(n, n) * (rng.random((n, n)) < 0.5))
        return rs.Elman(W, free(n, m), free(n), leak=rng.uniform(0.2, 1, n))

    def narx():
        links = [rs.Link(1, 0, d, free(n, m)) for d in (0, 2)]
        links += [rs.Link(1, 2, d, recurrent(n, 2)) for d in (1, 2)]
        links += [rs.Link(1, 1, 1, recurrent(n, n) / 2), rs.Link(2, 1, 0, free(2, n) / n)]
        return rs.NARX(links, [free(n), free(2)])

    def stack():
        link = rs.Readout(rs.Dense(free(2, n), free(2), "tanh"), skip=free(2, m))
        first = plain(rs.GRU, 3, readout=link)
        return rs.Stack([first, plain(rs.LSTM, 4, inputs=2), plain(rs.Elman, inputs=n)])

    def wired():
        """A dense layer in front of a GRU, and a gated residual link into an Elman layer."""
        A, a, B, C = free(3, m), free(3), free(n, m), free(2, 2 * n)
        first, second = plain(rs.GRU, 3, inputs=3), plain(rs.Elman, inputs=n)

        def front(ops, x, u):
            return [ops.activate(rs.Tanh(), ops.affine((A, u), bias=a))]

        def link(ops, x, u):
            return [ops.product(ops.activate(rs.Logistic(), x), x, ops.affine((B, u)))]

        head = trace(lambda ops, x, u: [ops.affine((C, x)), u], 2 * n, m)
        return rs.Wired([first, second], [trace(front, 0, m), trace(link, n, m)], head)

    hard = rs.HardSigmoid(0.2)
    return {
        "elman": lambda: plain(rs.Elman),
        "leaky": lambda: plain(rs.Elman, leak=0.3, activation=rs.Logistic(rng.uniform(2, 5, n))),
        "sparse": sparse,
        "relu": lambda: plain(rs.Elman, activation="relu"),
        "rate": lambda: plain(rs.RateRNN, leak=0.2),
        "rate_softplus": lambda: plain(rs.RateRNN, activation="softplus"),
        "silu": lambda: plain(rs.Elman, activation="silu"),
        "lure": lambda: rs.Lure(
            0.3 * free(n, n) / np.sqrt(n), free(n, 2), recurrent(2, n), free(2), free(2, m), "elu"
        ),
        "narma": lambda: rs.NARMA(4 * recurrent(n), free(3), 0.1),
        "williams_zipser": lambda: rs.WilliamsZipser(3 * recurrent(2, n, n), free(n, m), free(n)),
        "pipelined": lambda: rs.Pipelined(np.hstack([free(n, 3), recurrent(n, n)]), 3, "tanh"),
        "narx": narx,
        "gru": lambda: plain(rs.GRU, 3, candidate_bias=free(n)),
        "gru_before": lambda: plain(rs.GRU, 3, reset_after=False, gate_activation=hard),
        "lstm": lambda: plain(rs.LSTM, 4),
        "lstm_projected": lambda: plain(rs.LSTM, 4, columns=2, projection=free(2, n)),
        "lstm_peepholes": lambda: plain(rs.LSTM, 4, peepholes=scale * free(3, n), clip=2.0),
        "lstm_coupled": lambda: plain(rs.LSTM, 4, coupled=True, activation="softsign"),
        "lstm_hard": lambda: plain(rs.LSTM, 4, gate_activation=hard),
        "stack": stack,
        "wired": wired,
        "traced": lambda: rs.Traced(plain(rs.GRU, 3).program),
    }


KINDS = list(_kinds(None, 1, 1, 1))


def network(kind, seed=0, units=3, inputs=2, scale=1.0):
    """`scale` multiplies the recurrent weights alone: the same seed gives the same directions."""
    return _kinds(np.random.default_rng(seed), units, inputs, scale)[kind]()


def barely_contracting(seed, units, blocks=1):
    """`0.97 D⁻¹ (2 XᵀY) D`, and the same without D. More than one block makes it reducible."""
    rng = np.random.default_rng(seed)
    core = np.triu(rng.standard_normal((units, units))) / np.sqrt(units) * (seed % 2)
    for part in np.array_split(np.arange(units), blocks):
        X, Y = np.split(np.linalg.qr(rng.standard_normal((2 * len(part), len(part))))[0], 2)
        core[np.ix_(part, part)] = 0.97 * 2 * X.T @ Y
    order, D = rng.permutation(units), 10 ** rng.uniform(-1, 1, units)
    core = core[np.ix_(order, order)]
    return core * D / D[:, None], core
