import pytest
from installs import new_environment, wheel


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """An environment with the runtime's wheel, and only what that needs."""
    return new_environment(tmp_path_factory.mktemp("bare"), wheel("graphpress_runtime", "x86_64"))


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    """One with its server, and Triton's client."""
    package = f"{wheel('graphpress_runtime', 'x86_64')}[serve]"
    return new_environment(tmp_path_factory.mktemp("serving"), package, "tritonclient[http]")
