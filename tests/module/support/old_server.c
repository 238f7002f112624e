/* Loads the module in argv[1] as a server of version argv[2] would, with no more of the API than
 * the module needs in order to refuse. Servers before 6.0.9 cannot tell their version: pass 0. */

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int version;

static int get_version(void) { return version; }

static int nothing(void) { return 0; }

static void log_line(void *context, const char *level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}

static int get_api(const char *name, void **function) {
    name += strlen("RedisModule_");
    if (!strcmp(name, "Alloc")) *function = malloc;
    else if (!strcmp(name, "Free")) *function = free;
    else if (!strcmp(name, "Log")) *function = log_line;
    else if (!strcmp(name, "SetModuleAttribs")) *function = nothing;
    else if (!strcmp(name, "GetServerVersion") && version) *function = get_version;
    else return 1;
    return 0;
}

int main(int argc, char **argv) {
    version = strtol(argv[2], NULL, 16);
    int (*on_load)(void *, void *, int) = dlsym(dlopen(argv[1], RTLD_NOW), "RedisModule_OnLoad");
    void *context[] = {get_api};
    return on_load(context, NULL, 0);
}
