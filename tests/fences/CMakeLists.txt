# SPDX-License-Identifier: Apache-2.0
# bin/test-fences has a case for each order in the kernels, and bin/test-weakened shows that it
# fails without that order.
if(NOT CORDEE_HAVE_CUDA OR CORDEE_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.c)
cordee_test(fences SOURCES ${sources} ../links/rig.c)
cordee_embed_kernels(test-fences barriers_image barriers.cu)
cordee_script_test(weakened)
