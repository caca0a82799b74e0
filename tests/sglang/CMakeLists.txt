# SPDX-License-Identifier: Apache-2.0
# An interpreter cannot load a library that was built with a sanitizer.
if(NOT CORDEE_SANITIZE)
  configure_file(test-sglang.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/test-sglang @ONLY)
  cordee_suite(sglang)
endif()
