# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# Other processors.

# The build's own commands with another compiler. That has no libraries to link with, and -O0 keeps
# it short while the assembler still sees every line.
test_the_host_code_compiles_for_aarch64() {
    need aarch64-linux-gnu-gcc jq
    jq -r --arg source "$SOURCE/" '.[]
        | select(.file | ltrimstr($source) | test("^(shm|kernels|service|api/(?!python))"))
        | .command | sub("^[^ ]+"; "aarch64-linux-gnu-gcc") | sub(" -o [^ ]+"; " -o /dev/null")
        | . + " -O0 -g0 -Werror"' "$BUILD/compile_commands.json" >commands
    expect_match 'kernels/host/fold\.c' "$(<commands)"
    xargs -d '\n' -n 1 -P "$(nproc)" sh -c <commands
}
