# SPDX-License-Identifier: Apache-2.0
"""Reads the installed vLLM for kernels that the plug-in does not know. It needs no device.

No test can run most of them, which want some model on several GPUs. So when a new release fails
here, read the file that is named: turn its kernel off in cordee/vllm/kernels.py, and add its row.
"""

import ast
import fnmatch
import functools
import importlib.util
import re
from pathlib import Path

import pytest
from programs import vllm_folder

from cordee.vllm import release
from cordee.vllm.kernels import REPLACEMENTS

# The ways to a peer's memory or to the real NCCL, bar PyTorch's symmetric memory, which is refused.
WAYS = re.compile(
    r"(from|import) flashinfer\.comm|from flashinfer import [^#\n]*\bcomm\b"
    r"|IpcOpenMemHandle|cuMemImportFromShareableHandle|cuMulticastCreate|create_shared_buffer\("
    r"|_SymmetricMemory\.(rendezvous|empty)|PyNcclCommunicator\(|ProcessGroupNCCL\("
)

_WORKSPACE = "get_fi_ar_(quant_)?workspace|def _create_workspace"
# Files that have such a way, and the switch that their source must still ask. None is for a file
# that is reached only through another row, or that sums nothing.
KNOWN = {
    "compilation/passes/fusion/allreduce_rms_fusion.py": _WORKSPACE,
    "distributed/device_communicators/cuda_communicator.py": r"pynccl import PyNcclCommunicator",
    "distributed/device_communicators/flashinfer_all_reduce.py": _WORKSPACE,
    "model_executor/layers/minimax_rms_norm/lamport_workspace.py": "def get_allreduce_workspace",
    "models/beam/nvidia/allreduce.py": r"is_multicast_supported\(",
    "models/ergo/nvidia/ops/allreduce_norm.py": r"is_multicast_supported\(",
    "models/inkling/nvidia/ops/lamport.py": "LAMPORT_RS_SCONV",
    "models/inkling2/nvidia/ops/allreduce.py": r"is_multicast_supported\(",
    "models/muse_spark/nvidia/muse_moe_runner.py": r"init_tp_moe_finalize_rmsnorm\(",
    "models/muse_spark/nvidia/ops/mnnvl_fusions.py": r"is_multicast_supported\(",
    # They need a workspace from one of the above.
    "models/inkling2/nvidia/ops/seq_parallel.py": None,
    "models/muse_spark/nvidia/hybrid_moe.py": None,
    "models/muse_spark/nvidia/model.py": None,
    "models/muse_spark/nvidia/ops/all_reduce_dual_norm.py": None,
    # The communicator's own backends, which test_settings.py sees off, and their helpers.
    "distributed/device_communicators/all_reduce_utils.py": None,
    "distributed/device_communicators/cuda_wrapper.py": None,
    "distributed/device_communicators/custom_all_reduce.py": None,
    "distributed/device_communicators/flashinfer_pcie_ipc_all_reduce.py": None,
    "distributed/device_communicators/pynccl.py": None,
    # --monokernel and elastic expert parallelism, which are refused.
    "models/*/nvidia/specialized_decode/*": None,
    "platforms/cuda.py": None,
    # All-to-alls that a user has named.
    "distributed/device_communicators/all2all.py": None,
    "distributed/device_communicators/mnnvl_compat.py": None,
    "model_executor/layers/fused_moe/prepare_finalize/flashinfer_nvlink_two_sided.py": None,
    # They move weights, tables or a pipeline's activations.
    "distributed/engram_pool/memory.py": None,
    "distributed/pp_transport/copy_engine.py": None,
    "distributed/weight_transfer/nccl_common.py": None,
    "models/deepseek_v41/nvidia/ops/engram_fabric_table.py": None,
    "utils/vmm_driver.py": None,
    # ROCm.
    "distributed/device_communicators/quick_all_reduce.py": None,
    "models/*/amd/*": None,
    "platforms/rocm.py": None,
}


@functools.cache
def sources():
    top = vllm_folder()
    return {str(path.relative_to(top)): path.read_text() for path in top.rglob("*.py")}


def test_it_has_what_the_plug_in_relies_on():
    assert release.lacks(vllm_folder(), for_recovery=True, for_experts=True) == []


def test_every_way_to_a_peer_is_known():
    found = [name for name, text in sources().items() if WAYS.search(text)]
    assert "distributed/device_communicators/custom_all_reduce.py" in found
    assert [name for name in found if not any(fnmatch.fnmatch(name, row) for row in KNOWN)] == []


def test_each_kernel_still_asks_its_switch():
    asking = {name: switch for name, switch in KNOWN.items() if switch and name in sources()}
    assert asking
    assert [name for name, switch in asking.items() if not re.search(switch, sources()[name])] == []


@pytest.mark.parametrize("module", REPLACEMENTS)
def test_what_is_replaced_exists(module):
    package, *rest = module.split(".")
    spec = importlib.util.find_spec(package)
    stem = Path(spec.origin).parent.joinpath(*rest) if spec else None
    files = [stem.with_suffix(".py"), stem / "__init__.py"] if stem else []
    path = next(filter(Path.exists, files), None)
    if not path:
        pytest.skip("this release has no such module")
    if module.endswith(".sequence_parallel") and "matmul" not in path.read_text():
        pytest.skip("this release fuses no product with a gather")
    defined = {getattr(node, "name", None) for node in ast.parse(path.read_text()).body}
    assert set(REPLACEMENTS[module]) <= defined
