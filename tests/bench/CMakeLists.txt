# SPDX-License-Identifier: Apache-2.0
# loops.c is compiled once for each way to write its accesses.
add_executable(bench-symmetric symmetric.c)
target_link_libraries(bench-symmetric PRIVATE cordee_static)
foreach(variant plain off on)
  set(definitions -DVARIANT=loop_${variant} -DPLAIN=$<STREQUAL:${variant},plain>
                  -DCORDEE_RACE_CHECK=$<STREQUAL:${variant},on>)
  add_library(bench_loop_${variant} OBJECT loops.c)
  target_link_libraries(bench_loop_${variant} PRIVATE cordee_objects)
  # Equal alignment, or a loop's place in memory decides the comparison.
  target_compile_options(bench_loop_${variant} PRIVATE ${definitions} -falign-functions=64)
  target_link_libraries(bench-symmetric PRIVATE bench_loop_${variant})
  if(CORDEE_HAVE_CUDA)
    cordee_embed_kernels(bench-symmetric loop_${variant}_image loops.c -x cu ${definitions})
  endif()
endforeach()

cordee_test(soak SOURCES soak.c ../faults/rig/system.c)
add_subdirectory(peers)
