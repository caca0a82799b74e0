# SPDX-License-Identifier: Apache-2.0
# The examples see only the public headers and libcordee.so, as a user's program does.

add_executable(example-allreduce allreduce.c)
target_link_libraries(example-allreduce PRIVATE cordee)

add_subdirectory(race)

add_executable(drafter drafter/main.c drafter/step.c drafter/model.c drafter/host.c)
target_link_libraries(drafter PRIVATE cordee)
target_compile_definitions(drafter PRIVATE WITH_CUDA=$<BOOL:${CORDEE_HAVE_CUDA}>)

if(CORDEE_HAVE_CUDA)
  target_sources(drafter PRIVATE drafter/cuda.c)
  target_link_libraries(drafter PRIVATE CUDA::cudart_static stdc++)

  add_custom_command(
    OUTPUT device.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${CORDEE_NVCC_FLAGS} -I${PROJECT_SOURCE_DIR}/api/include
            -I${CORDEE_STAGED_INCLUDE} -MD -MF device.d -c -o ${CMAKE_CURRENT_BINARY_DIR}/device.o
            ${CMAKE_CURRENT_SOURCE_DIR}/device.cu
    DEPENDS device.cu
    DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/device.d
    COMMENT "Compiling device.cu"
    VERBATIM)
  add_executable(example-device ${CMAKE_CURRENT_BINARY_DIR}/device.o)
  set_target_properties(example-device PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(example-device PRIVATE cordee CUDA::cudart_static stdc++)
endif()
