# SPDX-License-Identifier: Apache-2.0
if(CORDEE_HAVE_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  cordee_test(links SOURCES ${sources} WRAP cd_adopt_survey)
  set_property(SOURCE fences.c PROPERTY COMPILE_DEFINITIONS KERNELS="${PROJECT_SOURCE_DIR}/kernels")
endif()
