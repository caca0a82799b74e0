# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# The library against its baseline, and that the check tells growth from a break.

test_the_library_keeps_its_baseline() {
    need abidiff python3
    "$SOURCE/packaging/abi.py" check "$BUILD"
}

# A library of a few of the real headers' functions, which builds at once, with its own baseline.
make_miniature() {
    need abidiff python3
    mkdir -p api kernels/race
    cp -rL "$SOURCE/api/include" api
    echo '<abi-corpus/>' >api/cordee.abi
    cat >api/library.c <<'END'
#include "include/cordee.h"
struct cordee_group { int private; };
cordee_status cordee_create(const cordee_options *o, cordee_group **g) { return !o && !*g; }
cordee_status cordee_get_fault(cordee_group *g, cordee_fault *f) { return g->private + f->size; }
cordee_status cordee_set_timeout(cordee_group *g, uint64_t t) { return !g && t; }
cordee_status cordee_sendrecv(cordee_group *g, const cordee_transfer *t, int n,
                              const cordee_call *c) { return !g && t[n].peer && c->size; }
END
    cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(miniature C)
add_library(cordee SHARED api/library.c)
target_compile_options(cordee PRIVATE -g)
target_link_options(cordee PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/api/cordee.map)
set_target_properties(cordee PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib
                      LINK_DEPENDS ${PROJECT_SOURCE_DIR}/api/cordee.map)
END
    cmake -G Ninja .
    "$SOURCE/packaging/abi.py" refresh .
    cp -r api original
}

# Edits the miniature with the sed script $1, and prints what the check then says.
verdict_on() {
    cp -rT original api
    sed -i "$1" api/library.c api/include/*.h
    ! diff -rq original api >&2 || fail "$1 changes nothing"
    ninja >&2
    "$SOURCE/packaging/abi.py" check . 2>&1 && echo "$1 is accepted" || echo "$1 is refused"
}

GROW='s/^} cordee_options;/uint64_t more; &/'

test_additions_pass() {
    local edit

    make_miniature
    for edit in "$GROW" 's/^struct cordee_group {/& long more;/' \
        's/^} cordee_status;/CORDEE_FAULT_NEW = 99, &/' \
        's/^struct cordee_group {/int cordee_more(void) { return 0; } &/'; do
        expect_match 'is accepted$' "$(verdict_on "$edit")"
    done
}

test_breaks_fail() {
    local edit

    make_miniature
    for edit in '/^cordee_status cordee_set_timeout/d' \
        '/cordee_set_timeout(/s/uint64_t/uint32_t/' \
        's/^} cordee_transfer;/uint64_t more; &/' \
        's/^ *int32_t world_size;/uint64_t more; &/' \
        's/CORDEE_FAULT_TIMEOUT = 32/CORDEE_FAULT_TIMEOUT = 31/' \
        "$GROW; s/uint64_t setup_timeout;/double setup_timeout;/" \
        "$GROW; s/CORDEE_LOG_STDERR = 3/CORDEE_LOG_STDERR = 4/"; do
        expect_match '^This breaks programs' "$(verdict_on "$edit")"
    done
}

test_a_new_release_gets_a_version_node() {
    local next='s/^\(#define CORDEE_VERSION_MINOR\) .*/\1 999/' symbols

    make_miniature
    expect_match 'has no node CORDEE_.*999' \
        "$(verdict_on "$next; s/^struct cordee_group {/int cordee_more(void) { return 0; } &/")"
    "$SOURCE/packaging/abi.py" refresh .
    "$SOURCE/packaging/abi.py" check .
    symbols=$(nm -D lib/libcordee.so)
    expect_match "cordee_more@@CORDEE_${VERSION%%.*}.999$" "$symbols"
    expect_match "cordee_create@@CORDEE_${VERSION%.*}$" "$symbols"
}
