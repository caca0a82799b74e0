# SPDX-License-Identifier: Apache-2.0
# lib/simulator/libcuda.so.1, and bin/test-simulated, which runs GPU tests on it.
if(NOT CORDEE_HAVE_CUDA OR CORDEE_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

add_library(simulator SHARED device.c graph.c grid.c memory.c stream.c work.c)
target_include_directories(simulator PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(simulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(simulator PRIVATE Threads::Threads m)
# sim_switch() would not get past a shadow stack.
target_compile_options(simulator PRIVATE -fcf-protection=none)
# nodelete: the CUDA runtime unloads a driver that it cannot use, and this one has started a thread.
target_link_options(simulator PRIVATE -Wl,-z,nodelete)
set_target_properties(simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulator)

# Compiles a CUDA source for the CPU, and adds the named kernels of it to the simulator. A load or
# store that a GPU would refuse as misaligned traps.
function(simulate source)
  string(MAKE_C_IDENTIFIER ${source} name)
  list(TRANSFORM ARGN REPLACE ".+" "SIMULATE(\\0)")
  list(JOIN ARGN "\n" kernels)
  file(GENERATE OUTPUT ${name}.cpp CONTENT
       "#include \"tests/simulator/language.cuh\"\n#include \"${source}\"\n${kernels}\n")
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND ${CMAKE_C_COMPILER} -std=gnu++17 -O1 -g1 -w -fPIC -fvisibility=hidden -fno-exceptions
            -fno-strict-aliasing -ffp-contract=off -fsanitize=alignment
            -fsanitize-undefined-trap-on-error -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/api/include -I${CORDEE_STAGED_INCLUDE}
            -MD -MF ${name}.d -c ${name}.cpp -o ${name}.o
    DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp
    DEPFILE ${name}.d
    COMMENT "Compiling ${source} for the simulator"
    VERBATIM)
  target_sources(simulator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endfunction()

foreach(sum 2_f32 2_f16 2_bf16 4_f32 4_f16 4_bf16 8_f32 8_f16 8_bf16)
  list(APPEND sum_kernels cordee_small_sum_${sum} cordee_bulk_sum_${sum} cordee_huge_sum_${sum}
       cordee_wide_norm_${sum})
endforeach()
simulate(kernels/cuda/kernels.cu ${sum_kernels} cordee_offers cordee_markov cordee_logits
         cordee_other cordee_resident cordee_probe)
simulate(tests/support/kernels.cu delay store await nothing)
simulate(tests/faults/rig/trap.cu trap)
simulate(tests/collectives/rig/caller.cu caller)

cordee_script_test(simulated)
