"""A fleet of fridges after a blackout: the optimal policy rings, and one that gives up 2% of the reward settles.

Pass a file name to save the plot.
"""

import sys

import gymnasium

import stablemix

env = gymnasium.make("stablemix/Thermostat-v0")
blackout = (19, "off")  # every fridge is as warm as can be
agent = stablemix.FastMixingAgent(env, max_gain_loss=0.02)
print(agent.plan)

ax = agent.plan.plot_response(blackout, lambda state, action: action == "on", label="share of compressors running")
ax.set_title("A fleet of fridges after a blackout")
ax.figure.set_size_inches(8, 3.2)
if len(sys.argv) > 1:
    ax.figure.savefig(sys.argv[1], dpi=100)
