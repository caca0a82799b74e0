# What `cmake --install` puts in place for the library.

install(TARGETS cordee cordee_static)
install(FILES api/include/cordee.h shm/cordee_types.h TYPE INCLUDE)

# A caller's kernel compiles the routines in, so the device header brings their sources with it.
install(FILES api/include/cordee_device.cuh TYPE INCLUDE)
install(FILES shm/cordee_types.h shm/format.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/shm)
install(DIRECTORY kernels/rules DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/kernels
        FILES_MATCHING PATTERN *.h)
install(DIRECTORY kernels/cuda/routines DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/kernels/cuda)
