import sys
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPO))


@pytest.fixture(scope="session")
def quick_environment():
    """Finds `benches`, and spares the C++ compiler and lavapipe their optimizers."""
    return {"PYTHONPATH": f"{REPO}:{REPO / 'python'}", "CXXFLAGS": "-O0", "GALLIVM_PERF": "nopt"}
