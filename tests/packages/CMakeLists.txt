# SPDX-License-Identifier: Apache-2.0
# A sanitized build is not one to package.
if(NOT CORDEE_SANITIZE)
  set(suite ${CMAKE_CURRENT_SOURCE_DIR}/suite)
  file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/test-packages
       CONTENT "#!/bin/sh\nexec '${suite}' '${PROJECT_BINARY_DIR}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE)
  add_test(NAME packages COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/test-packages)
endif()
