# SPDX-License-Identifier: Apache-2.0
# lib/simulator/libcuda.so.1, and bin/test-simulated, which runs GPU tests on it.
# bin/test-driver holds it and a real driver to the same behaviour.
if(CORDEE_HAVE_CUDA)
  cordee_test(driver SOURCES semantics.c)
endif()
if(NOT CORDEE_HAVE_CUDA OR CORDEE_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

add_library(simulator SHARED access.c buffer.c capture.c device.c event.c graph.c grid.c job.c link.c
            list.c memory.c range.c stream.c view.c words.c work.c)
target_include_directories(simulator PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(simulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(simulator PRIVATE Threads::Threads m)
# sim_switch() would not get past a shadow stack.
target_compile_options(simulator PRIVATE -fcf-protection=none)
# nodelete: the CUDA runtime unloads a driver that it cannot use, and this one has started a thread.
target_link_options(simulator PRIVATE -Wl,-z,nodelete)
set_target_properties(simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulator)

# Compiles a CUDA source for the CPU, and adds its kernels to the simulator. A load or store that a
# GPU would refuse as misaligned traps.
function(simulate source)
  string(MAKE_C_IDENTIFIER ${source} name)
  set(compile ${CMAKE_C_COMPILER} -std=gnu++17 -w -I${PROJECT_SOURCE_DIR}
      -I${PROJECT_SOURCE_DIR}/api/include -I${CORDEE_STAGED_INCLUDE}
      -include ${CMAKE_CURRENT_SOURCE_DIR}/language.cuh)
  # Every set-up runs the probe's flood. For the rest, compiling would cost more than it saves.
  set(level -O1)
  if(source MATCHES /probe.cu$)
    set(level -O3)
  endif()
  add_custom_command(
    OUTPUT ${name}.o
    BYPRODUCTS ${name}_list.cpp
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/list-kernels ${name}_list.cpp ${compile}
            -x c++ ${PROJECT_SOURCE_DIR}/${source} -MD -MT ${name}.o -MF ${name}.d
    COMMAND ${compile} -include ${PROJECT_SOURCE_DIR}/${source} ${level} -g1 -fPIC
            -fvisibility=hidden -fno-exceptions -fno-strict-aliasing -ffp-contract=off
            -fsanitize=alignment -fsanitize-undefined-trap-on-error -c ${name}_list.cpp -o ${name}.o
    DEPENDS list-kernels
    DEPFILE ${name}.d
    COMMENT "Compiling ${source} for the simulator"
    VERBATIM)
  target_sources(simulator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endfunction()

set(patterns api/nccl/*.cu kernels/cuda/*.cu tests/calls/*.cu tests/collectives/rig/*.cu
    tests/faults/rig/*.cu tests/fences/*.cu tests/support/*.cu)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
foreach(source IN LISTS sources)
  simulate(${source})
endforeach()

cordee_script_test(simulated)
