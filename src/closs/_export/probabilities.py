"""From margin vectors g to probabilities, by the formulas of closs_core/losses. They work in logarithms, since
exp(g / T) overflows at a low temperature T. `margin` is u."""

import math

import numpy as np

from .graph import Graph

LOG_OF_ZERO = -1e300  # finite, so that differences of it are not NaN
FLOOR, LOG_ODDS_RANGE = 1e-7, 3.0  # as in lee_lin_wahba.c


def crammer_singer(graph: Graph, g: str, m: int, T: float, margin: float) -> str:
    """P_c is proportional to e_c (e_c exp(-u / T) + the sum of the other e), with e = exp((g - max g) / T)."""
    log_e = graph.add("Div", graph.add("Sub", g, graph.max(g)), T)
    is_leader = graph.add("Equal", graph.add("ArgMax", g, axis=1), np.arange(m))
    log_rest = graph.log_sum_exp(graph.add("Where", is_leader, LOG_OF_ZERO, log_e))  # all but the leader's e
    leader = graph.log_add_exp(log_rest, -margin / T)
    # For another class the bracket holds the leader's e = 1, so subtracting its own e loses nothing.
    total = graph.add("Add", graph.add("Exp", log_rest), 1.0)
    bracket = graph.add("Add", total, graph.add("Mul", graph.add("Exp", log_e), math.expm1(-margin / T)))
    return graph.softmax(graph.add("Where", is_leader, leader, graph.add("Add", log_e, graph.add("Log", bracket))))


def weston_watkins(graph: Graph, g: str, m: int, T: float, margin: float) -> str:
    """The stationary distribution of the chain that goes from c to j at the rate sigmoid((u + g_j - g_c) / T), by the
    elimination of Grassmann, Taksar and Heyman (1985). Tensors are rows x from x to."""
    differences = graph.add("Sub", graph.add("Unsqueeze", g, [2]), graph.add("Unsqueeze", g, [1]))
    log_rates = graph.add("Neg", graph.log_add_exp(graph.add("Div", graph.add("Sub", differences, margin), T), 0.0))
    inflows = []
    for k in range(m - 1, 0, -1):
        leaving, arriving, others = (
            graph.add("Slice", log_rates, starts, ends, [1, 2])
            for starts, ends in [([k, 0], [k + 1, k]), ([0, k], [k, k + 1]), ([0, 0], [k, k])]
        )
        inflows.append(graph.add("Sub", arriving, graph.log_sum_exp(leaving, axis=2)))
        log_rates = graph.log_add_exp(others, graph.add("Add", inflows[-1], leaving))
    log_p = graph.add("Mul", log_rates, 0.0)  # of the first class, before normalising
    for inflow in reversed(inflows):
        log_p = graph.add("Concat", log_p, graph.log_sum_exp(graph.add("Add", log_p, inflow)), axis=1)
    return graph.softmax(graph.add("Squeeze", log_p, [2]))


def lee_lin_wahba(graph: Graph, g: str, m: int, T: float, margin: float) -> str:
    """1 - (m - 1) e / sum(e) with e = 1 + exp(-(u + g) / T), projected onto the simplex, and then kept positive."""
    top = graph.max(g)
    centred = graph.add("Sub", g, graph.add("Div", graph.sum(g), float(m)))
    log_e = graph.log_add_exp(graph.add("Div", graph.add("Add", centred, margin), -T), 0.0)
    p = graph.add("Sub", 1.0, graph.add("Mul", graph.softmax(log_e), m - 1.0))
    # The projection lowers p by the largest, over k, of (the sum of its k largest entries - 1) / k.
    falling = graph.on_rows(p, np.zeros((1, m)), lambda rows: graph.add("TopK", rows, [m], axis=1, outputs=2))
    sums = graph.add("CumSum", falling, 1)
    level = graph.max(graph.add("Div", graph.add("Sub", sums, 1.0), np.arange(1.0, m + 1)))
    projected = graph.add("Max", graph.add("Sub", p, level), 0.0)
    below = graph.add("Sub", top, g)
    spread = graph.add("Div", below, graph.add("Add", graph.max(below), T))
    floor = graph.add("Mul", graph.softmax(graph.add("Mul", spread, -LOG_ODDS_RANGE)), FLOOR)
    return graph.add("Div", graph.add("Add", projected, floor), 1 + FLOOR)


BY_LOSS = {formula.__name__: formula for formula in (crammer_singer, weston_watkins, lee_lin_wahba)}
