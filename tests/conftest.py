import os

from hypothesis import HealthCheck, settings

# Most inputs here are small enough for the interpreter, which would leave the compiled kernels untested.
os.environ["POLARS_DM_INTERPRETER_SECONDS"] = "0"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
