# SPDX-License-Identifier: Apache-2.0
# In a folder of its own, where no search for the real library can find it.
add_library(fake_nvml SHARED nvml.c)
target_include_directories(fake_nvml PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/nvml)
