import os
import subprocess

import pytest
from swmr_support import Puppet


@pytest.fixture(scope="session")
def connector_environment():
    """What `h5stream run` sets, without the recovery that it does."""
    lines = subprocess.check_output(
        ["h5stream", "run", "--", "env", "-0"], text=True, stderr=subprocess.DEVNULL
    ).split("\0")
    return dict(
        line.split("=", 1) for line in lines if line.startswith(("HDF5_VOL_CONNECTOR=", "HDF5_PLUGIN_PATH="))
    )


@pytest.fixture
def native(python):
    return lambda: Puppet(python)


@pytest.fixture
def ours(python, connector_environment):
    """Starts a puppet under the connector. Keywords are settings."""

    def start(**settings):
        named = {f"VOL_STREAM_{name.upper()}": value for name, value in settings.items()}
        return Puppet(python, os.environ | connector_environment | named)

    return start
