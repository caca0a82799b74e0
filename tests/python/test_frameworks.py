# SPDX-License-Identifier: Apache-2.0
"""What is built on torch.distributed: DTensor, DistributedDataParallel and transformers."""

import copy
import os

import pytest
import torch
import torch.distributed as dist

import cordee
from world import noise, run_world, same


def _dtensor(rank, shape, device):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    mesh = init_device_mesh(device, shape)
    assert dist.get_backend(mesh.get_group(0)) == "cordee"
    a, b = noise(0, 5, 8, device=device), noise(1, 8, 6, device=device)
    outer = len(shape) - 1
    left = distribute_tensor(a, mesh, [Shard(0)] * outer + [Shard(1)])
    right = distribute_tensor(b, mesh, [Replicate()] * outer + [Shard(0)])
    product = left @ right
    same(product.full_tensor(), a @ b)
    for placement in Shard(0), Shard(1), Replicate():
        product = product.redistribute(mesh, [Replicate()] * outer + [placement])
        same(product.full_tensor(), a @ b)


def test_dtensor_on_a_mesh_of_two_hosts():
    run_world(_dtensor, "aabb", (2, 2), "cpu")


@pytest.mark.gpu
def test_dtensor_on_cuda():
    run_world(_dtensor, 2, (2,), "cuda")


def _data_parallel(rank, device):
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3).to(device))
    alone = copy.deepcopy(model.module)
    for step in range(3):
        batches = [noise(2 * step + each, 5, 4, device=device) for each in range(2)]
        model(batches[rank]).square().mean().backward()
        alone(torch.cat(batches)).square().mean().backward()
    torch.testing.assert_close(model.module.weight.grad, alone.weight.grad)


def test_data_parallel_training(device):
    run_world(_data_parallel, 2, device)


def _tensor_parallel(rank, folder, device):
    import transformers

    if rank == 0:
        config = transformers.LlamaConfig(
            vocab_size=96,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
        )
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    dist.barrier()
    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE="2")
    sharded = transformers.LlamaForCausalLM.from_pretrained(folder, tp_plan="auto")
    alone = transformers.LlamaForCausalLM.from_pretrained(folder).to(sharded.device)
    group = cordee.group_of(device=sharded.device)
    prompt, before = torch.tensor([[5, 17, 3, 60]], device=sharded.device), group.header().epoch
    with torch.no_grad():
        torch.testing.assert_close(sharded(prompt).logits, alone(prompt).logits)
    same(*(model.generate(prompt, max_new_tokens=5) for model in (sharded, alone)))
    group.wait_idle()
    assert group.header().epoch >= before + 6 * 4


def test_transformers_shards_a_model_by_its_own_plan(tmp_path, device):
    pytest.importorskip("transformers")
    # transformers takes the GPU wherever there is one.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    run_world(_tensor_parallel, 2, tmp_path, device, environment=hidden)
