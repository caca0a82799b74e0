# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c bench/*.c)
add_executable(cordee_cli ${sources})
set_target_properties(cordee_cli PROPERTIES OUTPUT_NAME cordee)
target_link_libraries(cordee_cli PRIVATE cordee_static)
install(TARGETS cordee_cli)
