# SPDX-License-Identifier: Apache-2.0
"""Lets these tests use the vLLM suite's programs in a Python that has no vLLM."""

import importlib
from unittest import mock

importlib.import_module("reports")
# On import, it looks for vLLM's folder, which nothing here uses.
with mock.patch("importlib.util.find_spec", return_value=importlib.__spec__):
    importlib.import_module("programs")
