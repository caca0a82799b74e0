# SPDX-License-Identifier: Apache-2.0
# The package's one compiled module. It uses the stable ABI, so any Python from 3.10 can load it.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(CORDEE_SANITIZE OR NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers were not found; install python3-dev or python3-devel.")
  endif()
  message(STATUS "Python is left out: it needs the headers of 3.10 or newer, and no sanitizer.")
  return()
endif()

add_library(cordee_python MODULE module.c)
target_compile_definitions(cordee_python PRIVATE Py_LIMITED_API=0x030a0000)
target_link_libraries(cordee_python PRIVATE cordee Python::Module ${CMAKE_DL_LIBS})
set_target_properties(cordee_python PROPERTIES OUTPUT_NAME _cordee PREFIX "" SUFFIX .abi3.so
                      INSTALL_RPATH $ORIGIN/cordee/lib)
