/* Decides how to answer the bytes that a scraper has sent so far. */
#pragma once

#include "base/util.h"

enum { MAX_SCRAPE_REQUEST = 8 * KIB };

enum scrape_status {
    SCRAPE_INCOMPLETE,
    SCRAPE_OK,
    SCRAPE_MALFORMED,
    SCRAPE_NOT_FOUND,
    SCRAPE_NOT_GET,
    SCRAPE_TOO_LONG
};

/* Only SCRAPE_INCOMPLETE can change with more bytes, and MAX_SCRAPE_REQUEST of them end that. */
enum scrape_status scrape_request_parse(struct text request);
