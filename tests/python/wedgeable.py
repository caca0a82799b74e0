# SPDX-License-Identifier: Apache-2.0
"""Runs the serving example, whose next step of the model never ends once SIGUSR1 has come."""

import runpy
import signal
import sys
import threading
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "api/examples/serve"

if __name__ == "__main__":
    sys.path.insert(0, str(EXAMPLE))
    import engine

    wedged = threading.Event()

    def wedgeable(function):
        def call(*arguments):
            if wedged.is_set():
                threading.Event().wait()
            return function(*arguments)

        return call

    engine.Shard.complete = wedgeable(engine.Shard.complete)
    # On a GPU a step is a graph.
    engine.torch.cuda.CUDAGraph.replay = wedgeable(engine.torch.cuda.CUDAGraph.replay)
    signal.signal(signal.SIGUSR1, lambda *_: wedged.set())
    runpy.run_path(str(EXAMPLE / "serve.py"), run_name="__main__")
