#include "cli/install.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"

int installed_path(char path[PATH_MAX], const char *relative)
{
    char command[PATH_MAX];
    path[0] = '\0';
    if (!realpath("/proc/self/exe", command))
        return -errno;
    *strrchr(command, '/') = '\0';
    return path_format(path, "%s/%s", command, relative);
}

bool installed_library(char path[PATH_MAX], const char *file)
{
    static const char *const directories[] = {LIBRARY_DIRECTORIES_FROM_BIN};
    for (size_t at = 0; at < COUNT_OF(directories); at++) {
        char relative[PATH_MAX];
        char candidate[PATH_MAX];
        if (path_format(relative, "%s/%s", directories[at], file) == 0 &&
            installed_path(candidate, relative) == 0 && realpath(candidate, path))
            return true;
    }
    return false;
}

const char *installed_python(char room[PATH_MAX])
{
    return installed_path(room, "python3") == 0 && access(room, X_OK) == 0 ? room : "python3";
}
