"""Measure how fast a policy mixes, by rolling it out."""

from stablemix.rollouts.measure import measure_mixing
from stablemix.rollouts.result import GridMeasurement, LongRunMeasurement, Measurement
from stablemix.rollouts.sb3 import policy_table
from stablemix.rollouts.statistics import Decay, measure_decay
from stablemix.rollouts.wrappers import RecordHistograms, RecordVectorHistograms

__all__ = [
    "Decay",
    "GridMeasurement",
    "LongRunMeasurement",
    "Measurement",
    "RecordHistograms",
    "RecordVectorHistograms",
    "measure_decay",
    "measure_mixing",
    "policy_table",
]
