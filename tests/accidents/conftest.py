import pytest


@pytest.fixture(scope="session")
def app(session_maar):
    """A C program that fills and reads a buffer: app PLUGIN ROUNDS [pause]. Unlike Python, it does
    not ignore SIGXFSZ."""
    source = session_maar.repo / "tests/accidents/app.c"
    session_maar.command("sh", "-ec", 'cc "$0" $(maar config --cflags --libs) -o app', source)
    return session_maar.scratch / "app"


@pytest.fixture
def trace(maar):
    return maar.repo / "snapshots/traces/blur.trace"
