"""A Ray instance that keeps to this machine."""

import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants

OBJECT_STORE_BYTES = 500_000_000  # Ray would take 30% of the memory


@contextlib.contextmanager
def local_ray(worker_cpus: int) -> Iterator[None]:
    """It listens on the loopback address only, and has no dashboard and no usage statistics."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # the paths of its sockets must be short
        # Without this file in its home, Ray asks the clouds' metadata services where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        }
        # This process read the last variable when it imported Ray.
        with mock.patch.dict(os.environ, variables), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            with ray.init(
                "local",
                num_cpus=worker_cpus + 1,  # with none to spare, listing and reading files would wait for ever
                num_gpus=0,
                resources={"TPU": 0},  # it would ask a metadata service about any that it found
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                _temp_dir=home,
            ):
                yield
