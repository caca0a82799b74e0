# SPDX-License-Identifier: Apache-2.0
add_library(race_accessors MODULE accessors.c)
target_link_libraries(race_accessors PRIVATE cordee)
