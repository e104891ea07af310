"""The numbers of states at which methods change. They choose how a value is computed, and do not change it."""

SMALL = 128  # up to here dense products are the quickest, and numba is never loaded
MEDIUM = 700  # up to here a dense factorisation takes milliseconds, which does not repay loading numba
LARGE = 3000  # up to here a dense product takes under a second, which is worth it where iteration crawls or fails
