# SPDX-License-Identifier: Apache-2.0
"""One rank's shard of a GPT-2 or a Llama, cut from the model that transformers loads.

A rank has some of the attention heads, some of each MLP's columns and some of the vocabulary.
Shares may be uneven. Each attention and each MLP gives a partial result, which one all-reduce
completes; a token exchange then picks the next token without gathering the logits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import cordee

Layer = Callable[[Tensor], Tensor]


class Cutter:
    """Cuts this rank's share out of whole weights, and puts it on the rank's device."""

    def __init__(self, group: cordee.Group) -> None:
        self.group = group

    def share(self, size: int, units: int | None = None) -> slice:
        """This rank's part of range(size), which is cut only between `units` equal pieces."""
        rank, ranks, units = self.group.rank, self.group.world_size, units or size
        if units < ranks:
            raise ValueError(f"{units} attention heads cannot be shared among {ranks} ranks")
        unit = size // units
        return slice(units * rank // ranks * unit, units * (rank + 1) // ranks * unit)

    def take(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self.group.device, copy=True).contiguous()

    def outputs(self, weight: Tensor, bias: Tensor | None, units: int | None = None) -> Layer:
        """A linear layer that computes this rank's share of the outputs."""
        share = self.share(weight.size(0), units)
        own_bias = None if bias is None else self.take(bias[share])
        return partial(functional.linear, weight=self.take(weight[share]), bias=own_bias)

    def inputs(self, weight: Tensor, bias: Tensor | None, units: int | None = None) -> Layer:
        """A linear layer that takes this rank's share of the inputs. The ranks' results add up."""
        share = self.share(weight.size(1), units)
        own_bias = None if bias is None or self.group.rank else self.take(bias)
        return partial(functional.linear, weight=self.take(weight[:, share]), bias=own_bias)


class Cache:
    """The keys and values of one layer's heads. Its shape never changes, as a CUDA graph needs."""

    def __init__(self, length: int, scale: float) -> None:
        self.length, self.scale = length, scale
        self.keys = self.values = torch.empty(0)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, position: Tensor) -> Tensor:
        """Stores one token's key and value, each [heads, 1, width], and looks back from there."""
        if not self.keys.numel():
            self.keys = key.new_zeros(key.size(0), self.length, key.size(2))
            self.values = torch.zeros_like(self.keys)
        self.keys.index_copy_(1, position, key)
        self.values.index_copy_(1, position, value)

        # Query heads that share a key head become its rows.
        scores = query.view(key.size(0), -1, key.size(2)) @ self.keys.mT * self.scale
        future = torch.arange(self.length, device=position.device) > position
        weights = scores.masked_fill(future, -torch.inf).softmax(-1, dtype=torch.float32)
        return (weights.to(value.dtype) @ self.values).view(1, -1)


class Gpt2Block:
    def __init__(self, block: Any, cut: Cutter, length: int) -> None:
        attention, mlp, heads = block.attn, block.mlp, block.attn.num_heads
        # GPT-2 keeps its weights transposed, and the three projections in one.
        projections = zip(
            attention.c_attn.weight.T.chunk(3), attention.c_attn.bias.chunk(3), strict=True
        )
        self.qkv = [cut.outputs(weight, bias, heads) for weight, bias in projections]
        self.out = cut.inputs(attention.c_proj.weight.T, attention.c_proj.bias, heads)
        self.up = cut.outputs(mlp.c_fc.weight.T, mlp.c_fc.bias)
        self.down = cut.inputs(mlp.c_proj.weight.T, mlp.c_proj.bias)
        self.norms = block.ln_1.to(cut.group.device), block.ln_2.to(cut.group.device)
        self.activation, self.width = mlp.act, attention.head_dim
        self.cache = Cache(length, attention.scaling)

    def attention(self, x: Tensor, position: Tensor) -> Tensor:
        query, key, value = (project(x).view(-1, 1, self.width) for project in self.qkv)
        return self.out(self.cache.attend(query, key, value, position))

    def mlp(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


class LlamaBlock:
    def __init__(self, block: Any, cut: Cutter, cos: Tensor, sin: Tensor) -> None:
        attention, mlp = block.self_attn, block.mlp
        # Query heads stay with the key head that they share.
        heads = attention.config.num_key_value_heads
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self.qkv = [cut.outputs(each.weight, each.bias, heads) for each in projections]
        self.out = cut.inputs(attention.o_proj.weight, attention.o_proj.bias, heads)
        self.gate = cut.outputs(mlp.gate_proj.weight, mlp.gate_proj.bias)
        self.up = cut.outputs(mlp.up_proj.weight, mlp.up_proj.bias)
        self.down = cut.inputs(mlp.down_proj.weight, mlp.down_proj.bias)
        norms = block.input_layernorm, block.post_attention_layernorm
        self.norms = tuple(norm.to(cut.group.device) for norm in norms)
        self.activation, self.width = mlp.act_fn, attention.head_dim
        self.cos, self.sin = cos, sin
        self.cache = Cache(len(cos), attention.scaling)

    def rotate(self, x: Tensor, position: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return x * self.cos[position] + torch.cat((-second, first), dim=-1) * self.sin[position]

    def attention(self, x: Tensor, position: Tensor) -> Tensor:
        query, key, value = (project(x).view(-1, 1, self.width) for project in self.qkv)
        query, key = self.rotate(query, position), self.rotate(key, position)
        return self.out(self.cache.attend(query, key, value, position))

    def mlp(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.gate(x)) * self.up(x))


class Shard:
    """Decodes one sequence of up to `length` tokens, a token at a time."""

    def __init__(self, model: Any, group: cordee.Group, length: int) -> None:
        config, body, cut = model.config, model.base_model, Cutter(group)
        if config.model_type not in ("gpt2", "llama"):
            raise ValueError(f"the model is a {config.model_type}; it must be a gpt2 or a llama")
        if length > config.max_position_embeddings:
            raise ValueError(
                f"the prompt and the new tokens are {length}; the model takes "
                f"{config.max_position_embeddings}"
            )
        self.blocks: list[Gpt2Block | LlamaBlock]
        self.embedding = cut.take(model.get_input_embeddings().weight)
        if config.model_type == "gpt2":
            self.blocks = [Gpt2Block(block, cut, length) for block in body.h]
            self.positions: Tensor | None = cut.take(body.wpe.weight)
            self.last_norm = body.ln_f.to(group.device)
        else:
            cos, sin = body.rotary_emb(body.norm.weight, torch.arange(length)[None])
            cos, sin = cut.take(cos[0]), cut.take(sin[0])
            self.blocks = [LlamaBlock(block, cut, cos, sin) for block in body.layers]
            self.positions = None
            self.last_norm = body.norm.to(group.device)
        self.head = cut.outputs(model.lm_head.weight, None)
        self.group, self.vocab = group, config.vocab_size
        self.first_id = cut.share(self.vocab).start

    def complete(self, part: Tensor, residual: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
        """Adds all ranks' parts to the residual, and gives that normalised and as it is."""
        if isinstance(norm, torch.nn.LayerNorm):
            residual = residual + cordee.ops.all_reduce(part, self.group)
            return norm(residual), residual
        weight, epsilon = norm.weight, norm.variance_epsilon
        return cordee.ops.all_reduce_norm(part, residual, weight, epsilon, self.group)

    def step(self, token: Tensor, position: Tensor, chosen: Tensor) -> None:
        """Takes the token at a position, and writes the likeliest next one. Each has 1 element."""
        residual = self.embedding[token]
        if self.positions is not None:
            residual = residual + self.positions[position]
        x = self.blocks[0].norms[0](residual)
        following = [block.norms[0] for block in self.blocks[1:]] + [self.last_norm]
        for block, norm in zip(self.blocks, following, strict=True):
            x, residual = self.complete(block.attention(x, position), residual, block.norms[1])
            x, residual = self.complete(block.mlp(x), residual, norm)
        cordee.ops.logits(self.head(x), chosen, self.group, vocab=self.vocab, offset=self.first_id)
