"""Time one plan with whichever stablemix is first on the path: plan_once.py FOLDER AGENT OPTIONS.

It reads the model's arrays from the folder and leaves the policy there. It uses only what every release has.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import stablemix

if __name__ == "__main__":
    folder, agent, options = Path(sys.argv[1]), getattr(stablemix, sys.argv[2]), json.loads(sys.argv[3])
    mdp = stablemix.MDP(sp.load_npz(folder / "P.npz"), np.load(folder / "r.npy"))
    started = time.perf_counter()
    policy = agent(mdp, seed=0, **options).policy
    seconds = time.perf_counter() - started
    np.save(folder / "policy.npy", policy)
    print(json.dumps({"seconds": seconds, "package": stablemix.__file__}))
