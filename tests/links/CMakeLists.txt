# SPDX-License-Identifier: Apache-2.0
if(CORDEE_HAVE_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  cordee_test(links SOURCES ${sources} WRAP cd_adopt_survey)

  # The command in bin/pcie/ and the libraries in lib/pcie/, which act as if CORDEE_TEST_PCIE were set.
  set(libraries ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/pcie)
  add_executable(pcie-command ../support/links.c)
  target_link_libraries(pcie-command PRIVATE cordee_cli_objects)
  target_link_options(pcie-command PRIVATE ${link_seams})
  set_target_properties(pcie-command PROPERTIES OUTPUT_NAME cordee
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/pcie)
  add_library(pcie-library SHARED ../support/links.c)
  target_link_libraries(pcie-library PRIVATE cordee_objects)
  target_link_options(pcie-library PRIVATE ${link_seams} $<TARGET_PROPERTY:cordee,LINK_OPTIONS>)
  set_target_properties(pcie-library PROPERTIES OUTPUT_NAME cordee SOVERSION 0
                        LIBRARY_OUTPUT_DIRECTORY ${libraries})
  set_target_properties(pcie-command pcie-library PROPERTIES COMPILE_DEFINITIONS ALWAYS_PCIE)
  # Python looks for it beside libcordee.so.
  file(MAKE_DIRECTORY ${libraries})
  file(CREATE_LINK ../libcordee-nccl.so ${libraries}/libcordee-nccl.so SYMBOLIC)
endif()
