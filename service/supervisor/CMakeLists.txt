# SPDX-License-Identifier: Apache-2.0
# Part of the command, and not of libcordee.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(cordee_supervisor STATIC ${sources})
target_link_libraries(cordee_supervisor PUBLIC cordee_static)
