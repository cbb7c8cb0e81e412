import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support import ALL, MCL

os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs would ignore it
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=MCL)
def mcl(request):
    return MCL[request.param]


@pytest.fixture(params=ALL)
def make(request):
    return ALL[request.param]
