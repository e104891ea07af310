"""Models whose best policy cycles, so that a fleet which starts in step stays in step."""

import itertools

import numpy as np

from stablemix.envs.families.assembly import binomial_table, from_outcomes, side_by_side
from stablemix.mdp import MDP, check_size
from stablemix.parameters import number, whole


def thermostat(
    levels: int = 20, weathers: int = 1, drift: float = 0.85, switch_cost: float = 0.8, power_cost: float = 0.2
) -> MDP:
    """A fridge whose compressor is costly to switch.

    The state is (level, "off" or "on"), and the action sets the compressor. The temperature then moves one level,
    up if it is off and down if it is on, with probability `drift`, and otherwise stays. A step pays 1, less |x|³ for
    a temperature x that is scaled to [-1, 1], less `power_cost` if on, less `switch_cost` for a switch.

    With several `weathers` the state has a third part, which stays with probability 0.6, moves to each neighbour
    with 0.15, and returns to the middle with 0.1. The hottest weather speeds warming and slows cooling, by half of
    min(drift, 1 - drift), and the coldest does the reverse.
    """
    levels, weathers = whole("levels", levels, 2), whole("weathers", weathers, 1)
    drift, switch_cost = number("drift", drift, 0, 1), number("switch_cost", switch_cost)
    power_cost = number("power_cost", power_cost)
    check_size(2 * levels * weathers, 2, levels * weathers * (32 if weathers > 1 else 8))
    level, was_on, weather = np.indices((levels, 2, weathers)).reshape(3, -1, 1)
    on, settings = np.arange(2), ("off", "on")
    warming = 1 - 2 * on
    heat = (2 * weather - (weathers - 1)) / max(weathers - 1, 1)
    moves = drift + warming * heat * min(drift, 1 - drift) / 2
    next_level = side_by_side(np.clip(level + warming, 0, levels - 1), level)
    following, probability = (2 * next_level + on[:, None]) * weathers, side_by_side(moves, 1 - moves)
    parts: list[range | tuple[str, str]] = [range(levels), settings]
    if weathers > 1:
        next_weather = side_by_side(weather, weather - 1, weather + 1, weathers // 2).clip(0, weathers - 1)
        following = (following[..., None] + next_weather[:, :, None]).reshape(-1, 2, 8)
        probability = np.multiply.outer(probability, [0.6, 0.15, 0.15, 0.1]).reshape(-1, 2, 8)
        parts.append(range(weathers))
    r = 1 - np.abs(2 * level / (levels - 1) - 1) ** 3 - power_cost * on - switch_cost * (on != was_on)
    return from_outcomes(following, probability, r, states=itertools.product(*parts), actions=settings)


def machine_replacement(ages: int = 30, wear: float = 0.9, revenue: float = 10.0, price: float = 12.0) -> MDP:
    """Keep an ageing machine or buy a new one.

    The state is the age. "keep" earns revenue · (1 - (age / ages)²), and the machine grows one older with
    probability `wear`, up to the last age. "replace" earns nothing, costs `price`, and leads to age 0.
    """
    ages, wear = whole("ages", ages, 2), number("wear", wear, 0, 1)
    revenue, price = number("revenue", revenue), number("price", price)
    check_size(ages, 2)
    age = np.arange(ages)
    kept = side_by_side(np.minimum(age + 1, ages - 1), age)
    following = np.stack([kept, np.zeros_like(kept)], axis=1)
    r = side_by_side(revenue * (1 - (age / ages) ** 2), -price)
    return from_outcomes(following, [[wear, 1 - wear], [1, 0]], r, actions=("keep", "replace"))


def inventory(
    capacity: int = 40,
    lots: int = 4,
    customers: int = 3,
    buying: float = 0.75,
    price: float = 5.0,
    unit_cost: float = 2.0,
    order_cost: float = 12.0,
    holding_cost: float = 0.05,
) -> MDP:
    """Restock a shop, with a fixed cost for each order.

    The state is the stock, from 0 to `capacity`. The actions order nothing or one of `lots` evenly spaced amounts up
    to the capacity, and an order that does not fit is unavailable. It arrives at once. Then each of `customers` buys
    a unit with probability `buying`, while stock lasts. A step pays `price` for each expected sale, less
    `order_cost` and `unit_cost` for the order, less `holding_cost` for each unit in stock after the delivery.
    """
    capacity = whole("capacity", capacity, 1)
    lots, customers = whole("lots", lots, 1, capacity), whole("customers", customers, 1, 2000)
    price, unit_cost = number("price", price), number("unit_cost", unit_cost)
    order_cost, holding_cost = number("order_cost", order_cost), number("holding_cost", holding_cost)
    check_size(capacity + 1, lots + 1, (capacity + 1) * (lots + 1) * (customers + 1))
    demand = binomial_table(customers, number("buying", buying, 0, 1))[customers]
    amounts = np.arange(lots + 1) * capacity // lots
    stock = np.arange(capacity + 1)[:, None] + amounts
    sold = np.minimum(stock[..., None], np.arange(customers + 1))
    r = price * (sold @ demand) - order_cost * (amounts > 0) - unit_cost * amounts - holding_cost * stock
    left = np.minimum(stock[..., None] - sold, capacity)
    return from_outcomes(left, demand, r, mask=stock <= capacity, actions=[f"order {amount}" for amount in amounts])
