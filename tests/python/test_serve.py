# SPDX-License-Identifier: Apache-2.0
"""api/examples/serve, against transformers alone. CORDEE_TEST_MODEL names another real model."""

import fcntl
import functools
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import torch
import transformers

import cordee

REAL_MODEL = os.environ.get("CORDEE_TEST_MODEL", "openai-community/gpt2")
REAL_PROMPT = "When one climber on a rope falls, the others"
TINY_PROMPT = "3 14 15 92"
TINY_VOCAB = 211


@pytest.fixture
def example(source, monkeypatch):
    monkeypatch.syspath_prepend(source / "api/examples/serve")
    import serve

    return serve


def _randomised(model):
    """Biases and norms too, which start as zeros and ones and would hide a mistake."""
    torch.manual_seed(1)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3 if weight.dim() > 1 else 1)
    model.generation_config.eos_token_id = None
    return model.eval()


def _tiny_llama():
    """Neither its key heads, its MLP nor its vocabulary divide evenly between two ranks."""
    config = transformers.LlamaConfig(
        vocab_size=TINY_VOCAB,
        hidden_size=96,
        intermediate_size=131,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=3,
        attention_bias=True,
        mlp_bias=True,
    )
    return _randomised(transformers.LlamaForCausalLM(config))


def _tiny_gpt2():
    config = transformers.GPT2Config(
        vocab_size=TINY_VOCAB, n_embd=80, n_layer=2, n_head=5, bos_token_id=0, eos_token_id=0
    )
    return _randomised(transformers.GPT2LMHeadModel(config))


def _save(model, folder):
    """With a tokenizer whose words are the ids, so that the text shows the tokens."""
    words = tokenizers.models.WordLevel({str(id_): id_ for id_ in range(TINY_VOCAB)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    model.save_pretrained(folder)


def _alone(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    mask = torch.ones_like(ids)
    found = model.generate(
        ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **options
    )
    return found[0].tolist()


@functools.cache
def _real():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype="float32")
    except OSError:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded")
    prompt = tokenizer.encode(REAL_PROMPT)
    return model, tokenizer, prompt, _alone(model, prompt, 32)


def _in_threads(example, model, ranks, prompt, count, stops=(), wrap=lambda group, step: step):
    """Every rank's tokens. Threads spare each rank the import of transformers."""

    @torch.no_grad()
    def decode(rank):
        length = len(prompt) + count
        with cordee.Group(rank=rank, world_size=ranks, backend="host", timeout=60) as group:
            step = wrap(group, example.prepare(example.Shard(model, group, length), group))
            return example.generate(group, step, prompt, length, list(stops), False)

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(decode, range(ranks)))


def _pid_of(rank):
    command = ["cordee", "status", "--json", os.environ["CORDEE_GROUP"]]
    status = json.loads(subprocess.check_output(command))
    return status["ranks"][rank]["pid"]


def _serve_and_kill(example, victim, *arguments):
    """Kills a rank once the fourth token is out. Gives the text, and the ids that were logged."""
    supervisor = ["cordee", "run", "-n", "2", "--on-fault", "replace", "--timeout", "60s"]
    reports = ["--report-dir", f"{os.environ['CORDEE_RUNTIME_DIR']}/reports"]
    program = [sys.executable, example.__file__, "--verbose", *arguments]
    command = ["timeout", "300", *supervisor, *reports, "--max-restarts", "1", "--", *program]
    with subprocess.Popen(
        command,
        env={**os.environ, "HF_HUB_OFFLINE": "1"},
        bufsize=0,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        try:
            # However fast the model, rank 0 can then get only 300 lines ahead of this reader.
            fcntl.fcntl(run.stderr, fcntl.F_SETPIPE_SZ, 4096)
            log = b""
            while b"token 4:" not in log:
                line = run.stderr.readline()
                assert line, log.decode()
                log += line
            os.kill(_pid_of(victim), signal.SIGKILL)
            text, rest = run.communicate()
        finally:
            run.terminate()
    log = (log + rest).decode()
    assert run.returncode == 0, log
    assert re.search(rf"rank {victim} \(pid \d+\) died", log), log
    assert log.count("token 1:") == 1, f"the whole group was restarted:\n{log}"
    assert "token" in log.partition(" died")[2], f"the kill came too late:\n{log}"
    return text.decode(), [int(id_) for id_ in re.findall(r"token \d+: (\d+)", log)]


def test_two_ranks_give_the_tokens_of_a_real_model(example):
    model, _, prompt, expected = _real()
    assert _in_threads(example, model, 2, prompt, 16) == [expected[: len(prompt) + 16]] * 2


def test_a_real_model_gives_the_same_text_when_a_rank_is_killed(example):
    _, tokenizer, prompt, expected = _real()
    text, ids = _serve_and_kill(example, 1, REAL_MODEL, REAL_PROMPT, "--tokens", "32")
    assert ids == expected[len(prompt) :]
    assert text == tokenizer.decode(expected, skip_special_tokens=True) + "\n"


def test_a_llama_gives_the_same_text_when_its_first_rank_is_killed(example, device, tmp_path):
    model = _tiny_llama()
    _save(model, tmp_path)
    expected = _alone(model, [int(word) for word in TINY_PROMPT.split()], 400)
    assert len(set(expected)) > 20, "the model repeats itself, which would hide a wrong cache"
    text, _ = _serve_and_kill(
        example, 0, tmp_path, TINY_PROMPT, "--tokens", "400", "--device", device
    )
    assert [int(word) for word in text.split()] == expected


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("make", [_tiny_llama, _tiny_gpt2])
def test_uneven_shards_give_the_same_tokens(example, make, ranks):
    model = make()
    assert _in_threads(example, model, ranks, [7, 8], 24) == [_alone(model, [7, 8], 24)] * ranks


def test_it_stops_at_the_end_of_the_text_but_not_in_the_prompt(example):
    model = _tiny_llama()
    stops = [8, _alone(model, [7, 8], 24)[12]]
    expected = _alone(model, [7, 8], 24, eos_token_id=stops)
    assert 2 < len(expected) <= 13
    assert _in_threads(example, model, 2, [7, 8], 24, stops) == [expected] * 2


def test_ranks_agree_again_after_one_misses_a_token(example):
    def falter(group, step):
        def faltering(token, position):
            chosen = step(token, position)
            if (group.rank, position, group.info.generation) == (1, 9, 1):
                group.abort("this rank failed a step that its peer finished")
                group.check()
            return chosen

        return faltering

    model = _tiny_llama()
    tokens = _in_threads(example, model, 2, [7, 8], 24, wrap=falter)
    assert tokens == [_alone(model, [7, 8], 24)] * 2


def test_a_model_that_does_not_fit_is_refused(example):
    with pytest.raises(ValueError, match="3 attention heads cannot be shared among 4 ranks"):
        _in_threads(example, _tiny_llama(), 4, [1], 1)
    with pytest.raises(ValueError, match="tokens are 1025; the model takes 1024"):
        _in_threads(example, _tiny_gpt2(), 1, [1], 1024)
    other = _tiny_llama()
    other.config.model_type = "falcon"
    with pytest.raises(ValueError, match="the model is a falcon"):
        _in_threads(example, other, 1, [1], 1)
