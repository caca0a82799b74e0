# SPDX-License-Identifier: Apache-2.0
"""PyTorch's distributed_test.py, from the installed wheel, fitted to Cordee and to few GPUs.

What a test asserts stays as it is. What changes is which tests apply, and which GPU a rank takes.
"""

import ast
import contextlib
import importlib.util
import os
import re
import sys
import time
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

MODULE = "torch.testing._internal.distributed.distributed_test"

# For each route, its backend and those whose tests it must pass. MPI has the CPU's all-to-alls.
ROUTES = {"cpu": ("cordee", "gloo", "mpi"), "cordee": ("cordee", "nccl"), "nccl": ("nccl", "nccl")}


class StandIn(str):
    """A backend's name that also passes for others, so that tests take their branches."""

    def __new__(cls, name, *others):
        self = super().__new__(cls, name)
        self.others = others
        return self

    def __eq__(self, other):
        return other in (str(self), *self.others)

    def __ne__(self, other):
        return not self == other

    def __hash__(self):
        return hash(self.others[0])


def existing_gpu(named):
    """The tests give each rank the GPU of its number. With fewer GPUs, they share them."""
    if isinstance(named, dict):
        return {key: existing_gpu(value) for key, value in named.items()}
    if isinstance(named, list):
        return [existing_gpu(each) for each in named]
    if type(named) is int:
        return named % torch.cuda.device_count()
    if isinstance(named, str | torch.device) and (found := re.fullmatch(r"cuda:(\d+)", str(named))):
        return type(named)(f"cuda:{existing_gpu(int(found[1]))}")
    return named


def _share_gpus(tree):
    def mapped(node):
        return ast.Call(ast.Name("existing_gpu", ast.Load()), [node], [])

    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args]:
        function = getattr(call.func, "attr", "")
        if function in ("cuda", "to", "device", "set_device", "synchronize", "Stream"):
            call.args[0] = mapped(call.args[0])
        elif function == "assertEqual" and len(call.args) > 1:
            actual, expected = map(ast.unparse, call.args[:2])
            if expected in ("rank", "self.rank") and re.search(r"device(\.index|'\))$", actual):
                call.args[1] = mapped(call.args[1])
            elif expected == "str(rank)" and "device_ids" in actual:
                call.args[1].args[0] = mapped(call.args[1].args[0])
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.keyword) and re.fullmatch(
            r"(output_)?device(_ids)?|map_location", node.arg or ""
        ):
            node.value = mapped(node.value)


def _needs(ranks=2, gpu=False):
    """A decorator that notes what a test needs, in place of one that would skip it at run time."""

    def note(test):
        test.ranks = max(ranks, getattr(test, "ranks", 2))
        test.gpu = gpu or getattr(test, "gpu", False)
        return test

    return note


def _sync(wait_for=None, timeout=None):
    """The tests' barrier outside the backend. Their own sleeps for 100 ms, and gives up early."""
    _sync.round += 1
    key, size = str(_sync.round), wait_for or int(os.environ["WORLD_SIZE"])
    _sync.store.add(key, 1)
    while _sync.store.add(key, 0) < size:
        time.sleep(0.005)


@contextlib.contextmanager
def _rank_temp_file():
    """A file that all ranks know. The tests' own is removed while a slower rank still needs it."""
    yield os.path.join(os.environ["TEMP_DIR"], "shared-file")


def _definitions(route):
    """These take the place of the module's own."""
    return {
        "BACKEND": StandIn(*ROUTES[route]),
        "_rank_temp_file": _rank_temp_file,
        "existing_gpu": existing_gpu,
        "init_multigpu_helper": lambda size, _: {each: [each] for each in range(size)},
        "skip_if_no_gpu": _needs(gpu=True),
        "skip_if_lt_x_gpu": lambda count, allow_cpu=False: _needs(count, gpu=not allow_cpu),
        "nccl_skip_if_lt_x_gpu": lambda _, count: _needs(count),
        "require_n_gpus_for_nccl_backend": lambda count, _: _needs(count),
        "require_world_size": _needs,
        "require_exact_world_size": _needs,
        "skip_if_small_worldsize": _needs(3),
    }


def _drop_definitions(tree, names):
    for node in tree.body[:]:
        if isinstance(node, ast.ImportFrom):
            node.names = [each for each in node.names if each.name not in names]
        elif getattr(node, "name", None) in names or (
            isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names
        ):
            tree.body.remove(node)


@contextlib.contextmanager
def _no_gpus():
    """Modules that are imported meanwhile may keep these functions, so they work afterwards."""
    hidden, available, count = True, torch.cuda.is_available, torch.cuda.device_count
    with mock.patch.multiple(
        torch.cuda,
        is_available=lambda: not hidden and available(),
        device_count=lambda: 0 if hidden else count(),
    ):
        yield
    hidden = False


class Upstream:
    def __init__(self, route):
        """Does not start CUDA, which would be lost to the ranks that are forked afterwards."""
        self.route, self.backend = route, ROUTES[route][0]
        os.environ.update(BACKEND=self.backend, WORLD_SIZE="2", INIT_METHOD="file://")
        # The tests do without these, which start CUDA or take long.
        sys.modules.update(torchvision=None, numba=None)
        if self.backend == "cordee":
            importlib.import_module("cordee")
        spec, definitions = importlib.util.find_spec(MODULE), _definitions(route)
        tree = ast.parse(Path(spec.origin).read_text())
        _drop_definitions(tree, definitions)
        if route != "cpu":
            _share_gpus(tree)
        self.module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
        vars(self.module).update(definitions)
        with _no_gpus():
            common = importlib.import_module("torch.testing._internal.common_distributed")
            common.DistTestCases.backend_feature["plugin"].add("cordee")
            code = compile(ast.fix_missing_locations(tree), spec.origin, "exec", dont_inherit=True)
            exec(code, vars(self.module))
        self.module.Barrier.sync = staticmethod(_sync)
        bases = self.module.TestDistBackend, self.module.DistributedTest._DistTestBase
        self.case = type("Case", bases, {})

    def tests(self):
        """The name and the number of ranks of each test that applies to the route."""
        for name in unittest.defaultTestLoader.getTestCaseNames(self.case):
            test = getattr(self.case, name)
            lacks_gpu = getattr(test, "gpu", False) and self.route == "cpu"
            if not lacks_gpu and not getattr(test, "__unittest_skip__", False):
                yield name, getattr(test, "ranks", 2)

    def run(self, name, rank, size, folder, port):
        """As the module's own main function does, but in a process that goes on to other tests."""
        module, test = self.module, self.case(name)
        test.rank, test.file_name = rank, str(folder / "store")
        module.INIT_METHOD, module.MASTER_PORT = f"file://{folder}/second-store", port - 1
        _sync.store, _sync.round = dist.FileStore(str(folder / "sync"), -1), 0
        timeout = timedelta(seconds=module.CUSTOM_PG_TIMEOUT.get(name, module.default_pg_timeout))
        new_group = dist.new_group

        def on_this_route(*arguments, backend=None, **options):
            backend = self.backend if str(backend) == "nccl" else backend
            return new_group(*arguments, backend=backend, **options)

        with (
            mock.patch.dict(os.environ, WORLD_SIZE=str(size), TEMP_DIR=str(folder)),
            mock.patch.object(dist, "new_group", on_this_route),
            # The tests compare results as their runner, which turns TF32 off, computes them.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            dist.set_debug_level_from_env()
            if self.route != "cpu":
                torch.cuda.set_device(0)
            _sync()
            dist.init_process_group(self.backend, test.init_method, timeout, size, rank)
            sys.modules["torch.testing._internal.common_utils"].set_rng_seed(1234)
            _sync()
            getattr(test, name)()
            _sync()
            dist.destroy_process_group()
