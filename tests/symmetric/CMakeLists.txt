# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c rig/*.c)
cordee_test(symmetric SOURCES ${sources} WRAP malloc calloc mmap memfd_create getrandom)
if(CORDEE_HAVE_CUDA)
  cordee_embed_kernels(test-symmetric program_image rig/programs.cu)
endif()
