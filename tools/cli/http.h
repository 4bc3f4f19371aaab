/* The least of HTTP that a browser needs to fetch a few fixed things. */
#pragma once

#include "base/util.h"

struct http_resource {
    const char *name; /* its path, after the site's prefix */
    const char *type;
    struct text body;
    int fd; /* the file that is sent if the body is empty */
};

struct http_site {
    char prefix[64];
    struct http_resource resources[3];
};

/* Answers until the process ends, or returns a negative errno. */
int http_serve(int listener, const struct http_site *site);
