# SPDX-License-Identifier: Apache-2.0
# Installs the systemd unit and the sample config.

set(CORDEE_UNIT_DIR lib/systemd/system CACHE STRING "Where units are installed, under the prefix")

# The unit names the command by its path, and `cmake --install --prefix` can still change that.
install(CODE "
  set(bin \"${CMAKE_INSTALL_BINDIR}\")
  cmake_path(ABSOLUTE_PATH bin BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}/\")
  cmake_path(ABSOLUTE_PATH bin)
  file(READ \"${PROJECT_SOURCE_DIR}/packaging/systemd/cordee@.service\" unit)
  string(REPLACE /usr/bin/cordee \"\${bin}/cordee\" unit \"\${unit}\")
  file(WRITE \"${PROJECT_BINARY_DIR}/cordee@.service\" \"\${unit}\")")
install(FILES ${PROJECT_BINARY_DIR}/cordee@.service DESTINATION ${CORDEE_UNIT_DIR})
install(FILES packaging/systemd/example.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/cordee)
