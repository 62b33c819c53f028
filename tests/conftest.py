import os

from hypothesis import HealthCheck, settings

# Seeded, and few examples, since each one compiles shaders. HYPOTHESIS_PROFILE=thorough looks much further.
settings.register_profile(
    "quick", max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=200)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A path that does not exist, so that no test, and no process that one starts, reads the user's tuning file.
os.environ["TEXELRT_TUNING_FILE"] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "no-tuning-file.json")
os.environ["TEXELRT_SHADER_CACHE"] = ""  # nor their shader cache
