# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c rig/*.c)
cordee_test(faults SOURCES ${sources}
            WRAP cd_find_backend cd_directory_create cd_region_map cd_lock_take cd_thread_start
                 cd_ticker_open cd_ticker_sleep_until)
if(CORDEE_HAVE_CUDA)
  cordee_embed_kernels(test-faults trap_image rig/trap.cu)
endif()
add_dependencies(test-faults fake_nvml)
