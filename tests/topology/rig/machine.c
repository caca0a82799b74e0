/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/topology/rig/machine.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/test.h"

struct fake_nvml *machine_gpus(int count)
{
    char path[PATH_MAX];

    /* Once it is loaded, the library's dlopen() finds it by its soname. */
    test_sibling(FAKE_NVML_LIBRARY, path);
    void *library = dlopen(path, RTLD_NOW);

    expect(library, "%s", dlerror());
    struct fake_nvml *nvml = dlsym(library, "fake_nvml");

    *nvml = (struct fake_nvml){.count = (uint32_t)count};
    for (int i = 0; i < count; i++) {
        struct fake_gpu *gpu = &nvml->gpus[i];

        *gpu = (struct fake_gpu){.links = 18, .joined = ~0u};
        snprintf(gpu->uuid, sizeof(gpu->uuid), UUID_STEM "%c", '0' + i);
        for (uint32_t link = 0; link < gpu->links; link++) {
            gpu->states[link] = 1;
            gpu->speeds[link] = 26562;
        }
    }
    return nvml;
}

static const char *locate(const char *path)
{
    static char whole[PATH_MAX];

    snprintf(whole, sizeof(whole), "%s/%s", test_directory(), path);
    for (char *slash = whole; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(whole, 0700);
    }
    return whole;
}

void machine_export(const struct fake_nvml *nvml)
{
    const char *inherited = getenv("LD_LIBRARY_PATH");
    char path[PATH_MAX], search[2 * PATH_MAX];

    machine_put_bytes("nvml", nvml, sizeof(*nvml));
    setenv("FAKE_NVML_FILE", locate("nvml"), 1);
    test_sibling(FAKE_NVML_LIBRARY, path);
    snprintf(search, sizeof(search), "%s%s%s", dirname(path), inherited ? ":" : "",
             inherited ? inherited : "");
    setenv("LD_LIBRARY_PATH", search, 1);
}

void machine_put_bytes(const char *path, const void *bytes, size_t count)
{
    FILE *file = fopen(locate(path), "we");

    expect(file, "cannot make %s", path);
    fwrite(bytes, 1, count, file);
    expect(fclose(file) == 0, "cannot write %s", path);
}

void machine_put(const char *path, const char *text)
{
    machine_put_bytes(path, text, strlen(text));
}

void machine_remove(const char *path)
{
    expect(remove(locate(path)) == 0, "cannot remove %s", path);
}

static void put_line(const char *nic, const char *file, const char *text)
{
    char path[256], line[256];

    snprintf(path, sizeof(path), "class/infiniband/%s/%s", nic, file);
    snprintf(line, sizeof(line), "%s\n", text);
    machine_put(path, line);
}

void machine_port(const char *nic, int port, const char *state, const char *rate)
{
    char file[32];

    snprintf(file, sizeof(file), "ports/%d/state", port);
    put_line(nic, file, state);
    snprintf(file, sizeof(file), "ports/%d/rate", port);
    put_line(nic, file, rate);
}

void machine_model(const char *nic, const char *model)
{
    put_line(nic, "hca_type", model);
}
