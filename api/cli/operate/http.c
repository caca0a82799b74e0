/* SPDX-License-Identifier: Apache-2.0 */
#include "api/cli/operate/http.h"

#if __has_include(<microhttpd.h>)

#include <dlfcn.h>
#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "api/cli/json.h"
#include "shm/names.h"
#include "shm/share.h"

#define LIBRARY "libmicrohttpd.so.12"
#define CONNECTIONS 64u
#define IDLE_SECONDS 10u

#define EACH_FUNCTION(X)                                                                           \
    X(start_daemon)                                                                                \
    X(stop_daemon)                                                                                 \
    X(create_response_from_buffer)                                                                 \
    X(add_response_header)                                                                         \
    X(queue_response)                                                                              \
    X(destroy_response)

#define DECLARE(name) __typeof__(MHD_##name) *(name);
static struct {
    EACH_FUNCTION(DECLARE)
} mhd;

static cli_page_fn *write_page;

static cordee_status load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    bool whole = library;

#define FIND(name) whole = whole && (*(void **)&mhd.name = dlsym(library, "MHD_" #name));
    EACH_FUNCTION(FIND)
    if (whole)
        return CORDEE_OK;
    return cd_fail(
        CORDEE_ERR_UNSUPPORTED,
        "--listen needs libmicrohttpd (the package libmicrohttpd12 or libmicrohttpd): %s",
        dlerror());
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    const char *type = "text/plain; charset=utf-8";
    int code = MHD_HTTP_METHOD_NOT_ALLOWED;
    char *text = NULL;
    size_t size = 0;
    FILE *body = open_memstream(&text, &size);

    (void)context, (void)version, (void)upload, (void)upload_size, (void)state;
    if (!body)
        return MHD_NO;
    if (!strcmp(method, "GET") || !strcmp(method, "HEAD"))
        code = write_page(path, body, &type);
    struct MHD_Response *response =
        fclose(body) == 0 ? mhd.create_response_from_buffer(size, text, MHD_RESPMEM_MUST_COPY)
                          : NULL;
    free(text);
    if (!response)
        return MHD_NO;
    mhd.add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    mhd.add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result queued = mhd.queue_response(connection, (unsigned)code, response);
    mhd.destroy_response(response);
    return queued;
}

static cordee_status resolve(const char *what, const char *address, struct addrinfo **found)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    int length = colon ? (int)(colon - address) : 0;
    bool bracketed = length > 2 && address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST] = "127.0.0.1";
    int64_t number;

    if (cd_parse_integer(what, port, 0, UINT16_MAX, &number) != CORDEE_OK)
        return cd_invalid("%s is \"%.64s\"; it must be PORT or HOST:PORT, with a port from 0 to "
                          "65535, such as 9750, 0.0.0.0:9750 or [::1]:9750",
                          what, address);
    if (length)
        snprintf(host, sizeof(host), "%.*s", length - 2 * bracketed, address + bracketed);
    int error = getaddrinfo(
        host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV},
        found);
    return error ? cd_invalid("%s has the host \"%.64s\": %s", what, host, gai_strerror(error))
                 : CORDEE_OK;
}

static cordee_status open_listener(const char *what, const char *address, int *fd)
{
    struct addrinfo *found = NULL;
    cordee_status status = CORDEE_OK;

    CD_TRY(resolve(what, address, &found));
    *fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(*fd, found->ai_addr, found->ai_addrlen) < 0 || listen(*fd, CONNECTIONS) < 0) {
        status = cd_fail_errno("cannot listen on %s", address);
        cd_close(fd);
    }
    freeaddrinfo(found);
    return status;
}

/* With port 0, this is how the caller learns which one it got. */
static void announce(int fd)
{
    struct sockaddr_storage own = {0};
    socklen_t size = sizeof(own);
    char host[INET6_ADDRSTRLEN + 32] = "", port[8] = "", url[128];
    struct json json = {.out = stdout};

    if (getsockname(fd, (struct sockaddr *)&own, &size) == 0)
        getnameinfo((struct sockaddr *)&own, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(url, sizeof(url), own.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host,
             port);
    if (cli_json) {
        json_object(&json, NULL);
        json_string(&json, "url", url);
        json_end(&json);
    } else {
        printf("Listening on %s\n", url);
    }
    fflush(stdout);
}

cordee_status cli_serve(const char *what, const char *address, cli_page_fn *page)
{
    sigset_t endings;
    int fd = -1, signal_number;

    CD_TRY(open_listener(what, address, &fd));
    cordee_status status = load();
    if (status != CORDEE_OK) {
        cd_close(&fd);
        return status;
    }
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigprocmask(SIG_BLOCK, &endings, NULL);

    /* One thread answers all requests, so pages need no locks. The daemon takes the socket. */
    write_page = page;
    struct MHD_Daemon *daemon =
        mhd.start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, NULL,
                         MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS,
                         MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!daemon)
        return cd_fail_errno("cannot serve on %s", address);
    announce(fd);
    sigwait(&endings, &signal_number);
    mhd.stop_daemon(daemon);
    return CORDEE_OK;
}

#else

cordee_status cli_serve(const char *what, const char *address, cli_page_fn *page)
{
    (void)address, (void)page;
    return cd_fail(CORDEE_ERR_UNSUPPORTED,
                   "%s needs libmicrohttpd, whose header was missing when this was built", what);
}

#endif
