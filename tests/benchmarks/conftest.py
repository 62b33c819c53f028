import sys
from pathlib import Path

# The benchmarks are not installed: they run from the root of a checkout.
sys.path.append(str(Path(__file__).parents[2]))
