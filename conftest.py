"""Settings for the tests and the doctests."""

import gc
import importlib.metadata
import os
import signal
import tempfile

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("MPLBACKEND", "Agg")
# The tests and the commands that they start share one compilation cache, not the user's own.
os.environ.setdefault("JAXLINRL_CACHE_DIR", os.path.join(tempfile.gettempdir(), "jaxlinrl-tests"))
# Compiling is most of a test's time, and these cut it to a quarter. With XLA_FLAGS set, even to
# nothing, programs are compiled as users' are: scripts/test does that for those marked `optimised`.
_HASTY = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later ones lack the flag
    _HASTY += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _HASTY)
gc.set_threshold(100_000, 20, 20)  # tracing makes millions of objects that are not garbage

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import jaxlinrl as jl

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_compilation_cache_dir", os.environ["JAXLINRL_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
# A background job ignores Ctrl-C, and so would the commands that its tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jl=jl, jnp=jnp, np=np)


@pytest.fixture
def x64():
    """Run the test in float64."""
    with jax.enable_x64(True):
        yield
