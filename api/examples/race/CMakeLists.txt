# SPDX-License-Identifier: Apache-2.0
add_executable(example-race race.c)
target_link_libraries(example-race PRIVATE cordee)

if(CORDEE_HAVE_CUDA)
  cordee_cuda_program(example-race-cuda race.c -x cu)
endif()
