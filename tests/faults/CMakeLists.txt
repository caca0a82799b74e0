# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c rig/*.c)
list(FILTER sources EXCLUDE REGEX "/rig/nvml\\.c$")
cordee_test(faults SOURCES ${sources}
            WRAP cd_find_backend cd_directory_create cd_region_map cd_lock_take cd_thread_start
                 cd_ticker_open cd_ticker_sleep_until)
if(CORDEE_HAVE_CUDA)
  cordee_embed_kernels(test-faults trap_image rig/trap.cu)
endif()

# In a folder of its own, where no search for the real library can find it.
add_library(xid_nvml SHARED rig/nvml.c)
target_include_directories(xid_nvml PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(xid_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/xid)
add_dependencies(test-faults xid_nvml)
