# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c)
cordee_test(topology SOURCES ${sources} rig/machine.c ../cli/program.c ../faults/rig/system.c
            ${PROJECT_SOURCE_DIR}/api/cli/doctor/logind.c)

# The command on GPUs that are not there: its groups run in host memory, over links with flaws.
add_executable(mock-gpu-cordee rig/gpus.c)
target_link_libraries(mock-gpu-cordee PRIVATE cordee_cli_objects)
foreach(symbol cordee_device_count cordee_device_uuid cordee_create_all cordee_allgather
               cli_cuda_identify cli_open_device cd_self_test)
  target_link_options(mock-gpu-cordee PRIVATE -Wl,--wrap=${symbol})
endforeach()

add_dependencies(test-topology cordee_cli fake_nvml mock-gpu-cordee)
