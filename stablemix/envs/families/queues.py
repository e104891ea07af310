"""Models of customers and servers."""

import itertools
from collections.abc import Sequence

import numpy as np

from stablemix.envs.families.assembly import binomial_table, from_outcomes, side_by_side
from stablemix.errors import ModelError
from stablemix.mdp import MDP, check_size
from stablemix.parameters import number, numbers, whole


def queue(
    places: int = 30,
    arrival: float = 0.45,
    rates: Sequence[float] = (0.3, 0.5, 0.7),
    costs: Sequence[float] = (0.0, 0.5, 1.5),
    fee: float = 5.0,
    waiting_cost: float = 0.02,
) -> MDP:
    """Choose how fast to serve a queue.

    The state is the number of customers, from 0 to `places`. Under action k one of them leaves with probability
    `rates[k]`. Independently one arrives with probability `arrival`, and is lost if there is still no place. A step
    pays `fee` for each expected departure, less `costs[k]`, less `waiting_cost` for each customer present.
    """
    places, arrival = whole("places", places, 1), number("arrival", arrival, 0, 1)
    rates, costs = numbers("rates", rates, 0, 1), numbers("costs", costs)
    fee, waiting_cost = number("fee", fee), number("waiting_cost", waiting_cost)
    if len(rates) != len(costs) or len(set(rates)) != len(rates):
        raise ModelError(f"rates must be distinct and have one of the costs each, but they are {rates} and {costs}.")
    check_size(places + 1, len(rates))
    length = np.arange(places + 1)[:, None]
    leaves = (length > 0) * np.array(rates)
    shorter, longer = leaves * (1 - arrival), (1 - leaves) * arrival
    following = side_by_side(length - 1, length, length + 1).clip(0, places)
    probability = side_by_side(shorter, leaves * arrival + (1 - leaves) * (1 - arrival), longer)
    r = fee * leaves - np.array(costs) - waiting_cost * length
    return from_outcomes(following, probability, r, actions=[f"serve at {rate}" for rate in rates])


def access_control(servers: int = 10, payments: Sequence[float] = (1, 2, 4, 8), release: float = 0.06) -> MDP:
    """Accept or reject customers of several priorities (Sutton and Barto, example 10.2).

    The state is (free servers, priority of the first customer). "accept" needs a free server, takes it, and pays
    `payments[priority]`. Then each busy server is released with probability `release`, and the next customer's
    priority is drawn uniformly.
    """
    servers, payments = whole("servers", servers, 1), numbers("payments", payments)
    n_states = (servers + 1) * len(payments)
    check_size(n_states, 2, 2 * n_states**2)
    free, priority = np.indices((servers + 1, len(payments))).reshape(2, -1, 1)
    accepts = np.arange(2)
    still_free = np.maximum(free - accepts, 0)
    released = binomial_table(servers, number("release", release, 0, 1))[servers - still_free]
    next_free = np.minimum(still_free[..., None] + np.arange(servers + 1), servers)
    following = (next_free[..., None] * len(payments) + np.arange(len(payments))).reshape(n_states, 2, -1)
    return from_outcomes(
        following,
        np.repeat(released, len(payments), axis=2) / len(payments),
        accepts * np.array(payments)[priority],
        mask=free >= accepts,
        states=itertools.product(range(servers + 1), range(len(payments))),
        actions=("reject", "accept"),
    )
