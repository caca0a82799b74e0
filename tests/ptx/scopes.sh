# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash

# Prints a source's files of PTX, one for each architecture.
ptx_of() {
    compgen -G "$BUILD/ptx/cd_$1_image/*.ptx" || fail "the build has kept no PTX of $1.cu"
}

# Prints a line for each kernel of a file: its name, and its ordered accesses and fences in turn.
# Those of the functions that it calls stand in the calls' places, since a quick build inlines none.
orders_in() {
    grep -oE '\.(entry|func) +(\([^)]*\) *)?\w+|\b(fence|membar)\.[.a-z_]*|\b(ld|st|red|atom)\.(relaxed|acquire|release)\.[a-z]+|(^|[[:space:]])_(Z|_threadfence)\w*,' "$1" |
        awk '
            function expand(name,    parts, count, i, text) {
                if (name in known) return known[name]
                count = split(body[name], parts)
                for (i = 1; i <= count; i++) text = text (parts[i] ~ /^_/ ? expand(parts[i]) : " " parts[i])
                return known[name] = text
            }
            /^\.entry/ { kernels[$NF] }
            /^\./ { name = $NF; next }
            { sub(/,/, ""); body[name] = body[name] " " $1 }
            END { for (name in kernels) print name expand(name) }'
}

# The simulator's stand-ins take these for granted.
test_each_access_has_the_order_and_scope_of_its_name() {
    local file

    ptx_of orders >files
    while read -r file; do
        expect_equal "$(orders_in "$file" | LC_ALL=C sort)" "acquire_is ld.acquire.sys ld.acquire.sys
acquire_local_is ld.acquire.gpu
add_release_is red.release.gpu
fence_is fence.acq_rel.sys
peek_is ld.relaxed.sys ld.relaxed.sys ld.relaxed.sys
poke_is st.relaxed.sys st.relaxed.sys st.relaxed.sys
release_is st.release.sys st.release.sys
release_local_is st.release.gpu"
    done <files
}

# Relaxed atomics are on a rank's own records. The resident kernel's blocks hand commands on, and the
# progress kernel's their claims.
test_only_what_stays_on_one_gpu_has_a_narrower_scope() {
    local unit name file narrower

    for unit in "$SOURCE"/kernels/cuda/*.cu; do
        name=$(basename "$unit" .cu) narrower=''
        [[ $name != resident ]] || narrower='ld.acquire.gpu red.release.gpu st.release.gpu'
        [[ $name != progress ]] || narrower='st.release.gpu'
        ptx_of "$name" >files
        while read -r file; do
            orders_in "$file" | tr ' ' '\n' | sort -u >orders
            # Between the warps of its dispatcher, through shared memory.
            [[ $name != resident ]] || sed -i /membar.cta/d orders
            expect_equal "$name: $(sed -nE '/\.sys$|^(red|atom)\.relaxed/d; /\./p' orders | xargs)" "$name: $narrower"
        done <files
    done
}

test_each_bulk_sum_fences_before_its_flag_and_acquires_its_peers() {
    local name file

    for name in bulk_sum huge_sum; do
        ptx_of "$name" >files
        while read -r file; do
            orders_in "$file" | grep "^cordee_$name" >kernels
            expect_equal "$(grep -c 'fence.acq_rel.sys st.relaxed.sys ld.acquire.sys' kernels)" 9
        done <files
    done
}

# The simulator would not notice these gone, since it keeps a block's shared memory in order.
test_the_dispatchers_warps_fence_on_both_sides() {
    local file

    ptx_of resident >files
    while read -r file; do
        expect_equal "$(orders_in "$file" | grep -o membar.cta | wc -l)" 2
    done <files
}
