# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.c)
cordee_test(threads SOURCES ${sources} WRAP mmap munmap pthread_clockjoin_np)
