# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# The man pages, as a reader sees them.

read_page() {
    need man
    [[ -d $BUILD/man ]] || skip "the build has no man pages"
    MANWIDTH=200 man --no-hyphenation --no-justification -M "$BUILD/man" "$@"
}

need_pages() { read_page -w cordee; }

test_every_exported_function_has_a_page_with_its_declaration() {
    local name names

    need_pages
    names=$(nm -D --defined-only "$BUILD/lib/libcordee.so" | grep -o 'cordee_[a-z0-9_]*')
    for name in $names; do
        [[ $name == cordee_race_pause ]] && continue # only the accessors call it
        grep -Eq "^[a-z].*[ *]$name\(" "$BUILD/man/man3/$name.3"
    done
    expect_match 'Combines count elements of every' "$(read_page 3 cordee_allreduce)"
    expect_match 'CORDEE_FAULT_PEER_DEAD = 38' "$(read_page 3 cordee_types.h)"
}

options_of() { "$BUILD/bin/cordee" "$1" --help | sed -En 's/^  (-., |    )--([a-z0-9-]+).*/\2/p'; }

test_every_command_and_option_is_in_the_page() {
    local page command commands option

    need_pages
    page=$(read_page 1 cordee)
    commands=$("$BUILD/bin/cordee" --help | sed -En '/^Commands/,$ s/^  ([a-z-]+) .*/\1/p')
    expect_match '^run$' "$commands"
    for command in $commands; do
        grep -qx "   $command" <<<"$page" || fail "docs/command.md has no section on $command"
        for option in $(options_of "$command"); do
            grep -Eq -- "--$option\b" <<<"$page" || fail "docs/command.md lacks $command --$option"
        done
    done
}

test_every_key_is_in_the_page_on_the_config_file() {
    local page key

    need_pages
    page=$(read_page 5 cordee.conf)
    for key in command $(options_of run | grep -Evx 'config|check|json|help|version'); do
        expect_match "^ +([a-z]+, )?$key( =|,|$)" "$page"
    done
}
