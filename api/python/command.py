#!python
# SPDX-License-Identifier: Apache-2.0
"""Becomes the wheel's `cordee` program. It only finds the package, whose import loads PyTorch."""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("cordee")
if not package or not package.origin:
    sys.exit("cordee: the Python package that holds the program is not installed")
# Python ignores these, and a program would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
program = os.path.join(os.path.dirname(package.origin), "bin", "cordee")
try:
    os.execv(program, ["cordee", *sys.argv[1:]])
except OSError as error:
    sys.exit(f"cordee: cannot run {program}: {error.strerror}")
