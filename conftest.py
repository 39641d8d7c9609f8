"""Settings for the tests and the doctests."""

import os
import signal
import tempfile

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("MPLBACKEND", "Agg")
# Commands under test share one compilation cache, and leave the user's own alone.
os.environ.setdefault("JAXLINRL_CACHE_DIR", os.path.join(tempfile.gettempdir(), "jaxlinrl-tests"))

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
# A background job ignores Ctrl-C, and so would the commands that its tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def x64():
    """Run the test in float64."""
    with jax.enable_x64(True):
        yield
