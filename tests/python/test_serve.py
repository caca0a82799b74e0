# SPDX-License-Identifier: Apache-2.0
"""api/examples/serve, against transformers alone. CORDEE_TEST_MODEL names another real model."""

import contextlib
import functools
import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

import cordee

REAL_MODEL = os.environ.get("CORDEE_TEST_MODEL", "openai-community/gpt2")
REAL_PROMPT = "When one climber on a rope falls, the others"
TINY_VOCAB = 211


@pytest.fixture
def example(source, monkeypatch):
    monkeypatch.syspath_prepend(source / "api/examples/serve")
    import engine

    return engine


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
    return model, prompt, _alone(model, prompt, 16)


def _in_threads(example, model, ranks, prompt, count, stops=()):
    """Every rank's tokens. Threads spare each rank the import of transformers."""

    @torch.no_grad()
    def decode(rank):
        request = example.Request(list(prompt), len(prompt) + count, list(stops))
        with cordee.Group(rank=rank, world_size=ranks, backend="host", timeout=60) as group:
            step = example.prepare(example.Shard(model, group, request.length))
            while not request.done.done():
                request.advance(step(*request.order()))
        return request.done.result()

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(decode, range(ranks)))


class _Server:
    """The example under `cordee run`, on a socket that it is given as systemd would."""

    def __init__(self, folder, device):
        self.log_path = folder / "log"
        options = "-n 4 --on-fault replace --max-restarts 100 --backoff 0 --grace 500ms"
        # Imports take most of the time, so where there are cores they go side by side.
        options += f" --standby {min(len(os.sched_getaffinity(0)) // 2 or 1, 6)}"
        command = [
            *("cordee", "run", *options.split(), "--stop-timeout", "1s", "--drain-timeout", "1min"),
            *("--report-dir", folder / "reports", "--"),
            *(sys.executable, Path(__file__).with_name("wedgeable.py"), folder, "--device", device),
        ]
        activate = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
        with socket.create_server(("127.0.0.1", 0)) as listener, open(self.log_path, "w") as log:
            self.port = listener.getsockname()[1]
            self.process = subprocess.Popen(
                ["sh", "-c", activate, "sh", *command],
                env={**os.environ, "HF_HUB_OFFLINE": "1"},
                stdin=listener,
                stderr=log,
            )

    @property
    def log(self):
        return re.sub(r".*POST /generate.*\n", "", self.log_path.read_text())

    def post(self, body, path="/generate"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=200)
        with contextlib.closing(connection):
            connection.request("POST", path, body)
            response = connection.getresponse()
            return response.status, json.load(response)

    def generate(self, prompt, count):
        """Asks again if the connection dies, as it does with rank 0."""
        body = json.dumps({"prompt": " ".join(map(str, prompt)), "tokens": count})
        for _ in range(3):
            with contextlib.suppress(ConnectionError):
                return [int(word) for word in self.post(body)[1]["text"].split()]
        raise AssertionError(f"three connections died:\n{self.log}")

    def pids(self):
        command = ["cordee", "status", "--json", os.environ["CORDEE_GROUP"]]
        status = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
        return [rank["pid"] for rank in status["ranks"]]

    def wait_until(self, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None, self.log
            time.sleep(0.1)


@pytest.fixture
def server(device, tmp_path):
    model = _tiny_llama()
    _save(model, tmp_path)
    server = _Server(tmp_path, device)
    server.model = model
    yield server
    server.process.kill()
    server.process.wait()


def _refusals_name_their_cause(server):
    for body, cause in (
        (b"{", "Expecting property name"),
        (b"[]", "the body must be"),
        (b'{"prompt": "1", "tokens": "2"}', "the body must be"),
        (b'{"prompt": "\\ud800"}', "surrogates not allowed"),
        (b'{"prompt": ""}', "the prompt has 0 tokens"),
        (b'{"prompt": "1 2", "tokens": 255}', "together at most 256"),
    ):
        status, answer = server.post(body)
        assert status == 400 and cause in answer["error"]


def test_every_request_is_answered_while_each_rank_is_killed_stopped_and_wedged(server):
    prompts = [[3, 14, 15, 92], [65, 35], [89, 79, 32]]
    expected = [_alone(server.model, prompt, 24) for prompt in prompts]
    assert min(len(set(tokens)) for tokens in expected) > 10, "repeats would hide a wrong cache"
    answered, over = [0] * len(prompts), threading.Event()

    def ask(index):
        while not over.wait(0.05):
            assert server.generate(prompts[index], 24) == expected[index]
            answered[index] += 1

    def await_answers(clients):
        before = list(answered)
        server.wait_until(
            lambda: (
                any(client.done() for client in clients)
                or all(now > then for now, then in zip(answered, before, strict=True))
            )
        )
        for client in filter(lambda client: client.done(), clients):
            client.result()

    with ThreadPoolExecutor(len(prompts)) as pool:
        clients = [pool.submit(ask, index) for index in range(len(prompts))]
        try:
            await_answers(clients)
            deeds = {
                signal.SIGKILL: "died",
                signal.SIGSTOP: "stopped running",
                signal.SIGUSR1: "(did not arrive in time|overran its step)",
            }
            for (number, deed), rank in itertools.product(deeds.items(), range(4)):
                pid = server.pids()[rank]
                os.kill(pid, number)
                server.wait_until(lambda: server.pids()[rank] not in (pid, None))  # noqa: B023
                await_answers(clients)
                assert re.search(rf"rank {rank} (of the job )?\(pid {pid}\) {deed}", server.log)
        except BaseException:
            server.process.kill()
            raise
        finally:
            over.set()
    for client in clients:
        client.result()
    assert "restarting" not in server.log, server.log
    _refusals_name_their_cause(server)

    # A stop lets a request that has begun finish.
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/generate", '{"prompt": "65 35", "tokens": 250}')
        assert server.generate(prompts[0], 1) == expected[0][:5]
        server.process.terminate()
        text = json.load(connection.getresponse())["text"]
    assert [int(word) for word in text.split()] == _alone(server.model, [65, 35], 250)
    assert server.process.wait(60) == 0, server.log


def test_two_ranks_give_the_tokens_of_a_real_model(example):
    model, prompt, expected = _real()
    assert _in_threads(example, model, 2, prompt, 16) == [expected] * 2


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


def test_a_model_that_does_not_fit_is_refused(example):
    with pytest.raises(ValueError, match="3 attention heads cannot be shared among 4 ranks"):
        _in_threads(example, _tiny_llama(), 4, [1], 1)
    with pytest.raises(ValueError, match="tokens are 1025; the model takes 1024"):
        _in_threads(example, _tiny_gpt2(), 1, [1], 1024)
    other = _tiny_llama()
    other.config.model_type = "falcon"
    with pytest.raises(ValueError, match="the model is a falcon"):
        _in_threads(example, other, 1, [1], 1)
