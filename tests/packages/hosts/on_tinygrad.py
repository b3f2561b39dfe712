"""Under `maar run`, tinygrad gets its device by the package's .pth file."""

import os

import maar

os.environ["DEV"] = "VULKAN"
from tinygrad import Tensor

assert (Tensor([1, 2]) * 3).tolist() == [3, 6]
print(maar.stats()["dispatches"], maar.plugin_path("vulkan"))
