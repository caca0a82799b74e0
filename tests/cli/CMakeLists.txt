# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c)
cordee_test(cli SOURCES ${sources} ${PROJECT_SOURCE_DIR}/api/cli/json.c)
target_link_libraries(test-cli PRIVATE PkgConfig::JSON)

# The command with an all-reduce that is sometimes wrong, to show that its checks check.
add_executable(faulty-cordee faulty/allreduce.c)
target_link_libraries(faulty-cordee PRIVATE cordee_cli_objects)
target_link_options(faulty-cordee PRIVATE -Wl,--wrap=cordee_allreduce)

# The command with the flaw that the variable FLAW names, to show that cordee chaos finds it.
add_executable(flawed-cordee faulty/flaws.c)
target_link_libraries(flawed-cordee PRIVATE cordee_cli_objects)
foreach(symbol cordee_allreduce cordee_fault_fd cordee_get_fault cordee_reset)
  target_link_options(flawed-cordee PRIVATE -Wl,--wrap=${symbol})
endforeach()

add_dependencies(test-cli flawed-cordee bench-symmetric)
add_dependencies(test-cli cordee cordee_cli faulty-cordee drafter example-allreduce
                 example-experts)
set(nvcc "")
if(CORDEE_HAVE_CUDA)
  add_library(stand-in-nccl MODULE faulty/nccl.c)
  target_include_directories(stand-in-nccl PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(stand-in-nccl SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(stand-in-nccl PRIVATE cordee ${CMAKE_DL_LIBS})

  add_dependencies(test-cli example-device stand-in-nccl cordee_nccl)
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
target_compile_definitions(test-cli PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BINARY_DIR="${PROJECT_BINARY_DIR}" CMAKE="${CMAKE_COMMAND}"
  CC="${CMAKE_C_COMPILER}" NVCC="${nvcc}" SANITIZE="${CORDEE_SANITIZE}"
  LIBDIR="${CMAKE_INSTALL_LIBDIR}")
