# What `cmake --install` puts in place for the library.

install(TARGETS cordee cordee_static)
install(FILES api/include/cordee.h api/include/cordee_symmetric.h api/include/cordee_race.h
              shm/cordee_types.h shm/cordee_symmetric_types.h TYPE INCLUDE)

# A caller's kernel compiles the routines in, so the device header brings their sources with it.
# The race checker's accessors do the same.
install(FILES api/include/cordee_device.cuh TYPE INCLUDE)
install(FILES shm/cordee_types.h shm/cordee_symmetric_types.h shm/format.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/shm)
install(DIRECTORY kernels/rules kernels/race DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/kernels
        FILES_MATCHING PATTERN *.h)
install(DIRECTORY kernels/cuda/routines DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cordee/kernels/cuda)
