"""Times texelrt beside its peers. Run `python -m benchmarks.run --help` from the root of the checkout."""

import os

# The figures are those of the defaults, so a tuning file on this machine must not be read.
os.environ["TEXELRT_TUNING_FILE"] = os.path.join(os.path.dirname(__file__), "no-tuning-file.json")
