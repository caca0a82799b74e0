# SPDX-License-Identifier: Apache-2.0
# Makes the man pages from the docs and the public headers, where lowdown and Python are found.

find_program(CORDEE_LOWDOWN lowdown)
find_program(CORDEE_MAN_PYTHON python3)
if(NOT CORDEE_LOWDOWN OR NOT CORDEE_MAN_PYTHON)
  message(STATUS "The man pages are left out: they need lowdown and python3")
  return()
endif()

set(man ${PROJECT_BINARY_DIR}/man)
add_custom_command(
  OUTPUT ${man}/man1/cordee.1
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${man}
  COMMAND ${CORDEE_MAN_PYTHON} packaging/man.py ${CORDEE_LOWDOWN} ${PROJECT_VERSION} ${man}
  DEPENDS packaging/man.py docs/command.md docs/operations.md docs/configuration.md
          ${CORDEE_HEADERS} kernels/race/types.h
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Making the man pages"
  VERBATIM)
add_custom_target(man ALL DEPENDS ${man}/man1/cordee.1)

install(DIRECTORY ${man}/man1 ${man}/man5 TYPE MAN COMPONENT service OPTIONAL)
install(DIRECTORY ${man}/man3 TYPE MAN COMPONENT development OPTIONAL)
