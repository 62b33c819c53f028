import os

from hypothesis import HealthCheck, settings

# Seeded, and few examples, since each one compiles shaders. HYPOTHESIS_PROFILE=thorough looks much further.
settings.register_profile(
    "quick", max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=200)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
