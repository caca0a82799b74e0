/* SPDX-License-Identifier: Apache-2.0 */
#include "api/cli/operate/config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST ((size_t)256 * 1024)
#define BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

cordee_status cli_add_word(struct cli_words *words, const char *word)
{
    char **items = reallocarray(words->items, words->count + 2, sizeof(*items));

    if (items) {
        words->items = items;
        items[words->count] = strdup(word);
    }
    if (!items || !items[words->count])
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for the settings");
    items[++words->count] = NULL;
    return CORDEE_OK;
}

void cli_free_words(struct cli_words *words)
{
    while (words->count)
        free(words->items[--words->count]);
    free(words->items);
    words->items = NULL;
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Text that is pasted from a web page brings no-break spaces with it. */
static size_t blanks_at(const char *text)
{
    size_t length = 0;

    while (isspace((unsigned char)text[length]) || starts_with(text + length, NO_BREAK_SPACE))
        length += text[length] == *NO_BREAK_SPACE ? 2 : 1;
    return length;
}

static bool is_curly_quote(const char *text)
{
    return starts_with(text, "\xe2\x80") && text[2] && strchr("\x98\x99\x9c\x9d", text[2]);
}

/* Copies the word at *text without its quotes, and moves past it. */
static cordee_status take_word(const char **text, char *word)
{
    const char *at = *text;
    char quote = 0;

    for (; *at && (quote || !blanks_at(at)); at++) {
        if (!quote && is_curly_quote(at))
            return cd_invalid("there is a curly quote; use \" or '");
        if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else if (*at == '\\' && quote != '\'' && at[1] &&
                 strchr(quote ? "\"\\" : "\"'\\ #;", at[1]))
            *word++ = *++at;
        else
            *word++ = (char)(*at == '\n' ? ' ' : *at);
    }
    *word = '\0';
    *text = at;
    return quote ? cd_invalid("the quote %c is not closed", quote) : CORDEE_OK;
}

cordee_status cli_split_words(const char *text, struct cli_words *words)
{
    char *word = malloc(strlen(text) + 1);
    cordee_status status = word ? CORDEE_OK : cd_fail(CORDEE_ERR_MEMORY, "out of memory");

    while (status == CORDEE_OK && *(text += blanks_at(text))) {
        if (strchr("#;", *text)) {
            text += strcspn(text, "\n");
            continue;
        }
        status = take_word(&text, word);
        if (status == CORDEE_OK)
            status = cli_add_word(words, word);
    }
    free(word);
    return status;
}

static void normalise_key(const char *from, const char *end, char *key, size_t size)
{
    size_t length = 0;

    while (from < end && length + 1 < size) {
        size_t blanks = blanks_at(from);

        if (blanks && from + blanks >= end)
            break;
        key[length++] = (char)(blanks || *from == '_' ? '-' : tolower((unsigned char)*from));
        from += blanks ? blanks : 1;
    }
    key[length] = '\0';
}

static cordee_status read_setting(const char *text, int line, cli_setting_fn *take)
{
    const char *equals = strchr(text, '=');
    struct cli_words value = {0};
    char key[64];

    if (!equals || equals == text)
        return cd_invalid("\"%.64s\" is not of the form key = value", text);
    normalise_key(text, equals, key, sizeof(key));
    cordee_status status = cli_split_words(equals + 1, &value);
    if (status == CORDEE_OK)
        status = value.count ? take(key, &value, line) : cd_invalid("%s has no value", key);
    cli_free_words(&value);
    return status;
}

/* Ends the line at *text, joined to those that a final backslash continues it on. */
static char *cut_line(char **text, int *lines)
{
    char *line = *text + strspn(*text, " \t");

    for (char *at = line;; ++*lines) {
        char *end = at + strcspn(at, "\r\n"), *last = end;
        char *next = end + (*end != '\0') + starts_with(end, "\r\n");

        while (last > at && isspace((unsigned char)last[-1]))
            last--;
        if (last == at || last[-1] != '\\' || !*end || strchr("#;", *line)) {
            *text = next;
            *end = '\0';
            ++*lines;
            return line;
        }
        memset(last - 1, ' ', (size_t)(next - last));
        next[-1] = '\n'; /* where a comment on that line ends */
        at = next;
    }
}

static cordee_status read_lines(const char *path, char *text, cli_setting_fn *take)
{
    for (int lines = 0; *text;) {
        int number = lines + 1;

        /* Files that were joined together have one in the middle. */
        text += starts_with(text, BOM) ? strlen(BOM) : 0;
        const char *line = cut_line(&text, &lines);
        line += blanks_at(line);
        cordee_status status =
            !*line || strchr("#;", *line) ? CORDEE_OK : read_setting(line, number, take);
        if (status != CORDEE_OK)
            return cd_fail(status, "%s, line %d: %s", path, number, cd_error());
    }
    return CORDEE_OK;
}

static cordee_status load(const char *path, char *text)
{
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, LARGEST + 1, file) : 0;
    cordee_status status = CORDEE_OK;

    if (!file || ferror(file)) {
        cd_set_errno_error("cannot read %s", path);
        status = CORDEE_ERR_INVALID;
    } else if (size > LARGEST) {
        status = cd_invalid("%s is too large; it may have %zu bytes", path, LARGEST);
    } else if (memchr(text, 0, size)) {
        status = cd_invalid("%s has NUL bytes, as UTF-16 does; save it as UTF-8", path);
    }
    if (file)
        fclose(file);
    return status;
}

cordee_status cli_read_config(const char *path, cli_setting_fn *take)
{
    char *text = calloc(LARGEST + 2, 1);
    cordee_status status = text ? load(path, text) : cd_fail(CORDEE_ERR_MEMORY, "out of memory");

    if (status == CORDEE_OK)
        status = read_lines(path, text, take);
    free(text);
    return status;
}
