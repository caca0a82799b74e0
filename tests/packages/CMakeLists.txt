# SPDX-License-Identifier: Apache-2.0
# A sanitized build is not one to package.
if(NOT CORDEE_SANITIZE)
  cordee_script_test(packages)
endif()
