# SPDX-License-Identifier: Apache-2.0
"""Keeps a channel's calls in order when the caller moves between CUDA streams."""

import torch


def _capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()


class StreamOrder:
    def __init__(self, device: int) -> None:
        torch.cuda.init()
        self._device = device
        self._last: torch.cuda.Stream | None = None
        self._address = -1

    def current(self) -> int:
        """The current stream, which now runs after the channel's last call."""
        # A Stream object takes microseconds to make.
        address = torch._C._cuda_getCurrentRawStream(self._device)
        if address != self._address:
            stream = torch.cuda.current_stream(self._device)
            # CUDA allows no dependency across the edge of a capture, and nothing runs inside one.
            if self._last is not None and _capturing(self._last) == _capturing(stream):
                stream.wait_stream(self._last)
            self._last, self._address = stream, address
        return address
