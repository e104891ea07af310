"""Markov chains: structure, stationary laws, spectra and mixing."""

from stablemix.chains.chain import Chain
from stablemix.chains.functions import mixing_time, slem, stationary, tv_curve
from stablemix.chains.mixing import AtLeast

__all__ = ["AtLeast", "Chain", "mixing_time", "slem", "stationary", "tv_curve"]
