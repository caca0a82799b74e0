# SPDX-License-Identifier: Apache-2.0
"""Measures Cordee beside other libraries, through one harness."""
