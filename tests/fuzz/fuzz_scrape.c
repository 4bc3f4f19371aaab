/* A scraper's HTTP request. The answer does not depend on the pieces in which it arrives. */
#include "checks.h"

#include "monitor/metrics_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { CUTS = 16 };
    struct text request = input_text(data, size);
    enum scrape_status status = scrape_request_parse(request);
    CHECK(status != SCRAPE_INCOMPLETE || size < MAX_SCRAPE_REQUEST);
    CHECK(status != SCRAPE_OK || text_starts(request, "GET /metrics ") ||
          text_starts(request, "GET /metrics?"));
    for (size_t cut = 0; cut < CUTS; cut++) {
        enum scrape_status early = scrape_request_parse(input_text(data, size * cut / CUTS));
        CHECK(early == SCRAPE_INCOMPLETE || early == status);
    }

    /* The same bytes without end. */
    static char endless[MAX_SCRAPE_REQUEST];
    for (size_t at = 0; size > 0 && at < sizeof endless; at += size)
        memcpy(endless + at, data, MIN(size, sizeof endless - at));
    enum scrape_status last = scrape_request_parse((struct text){endless, sizeof endless});
    CHECK(last != SCRAPE_INCOMPLETE && (status == SCRAPE_INCOMPLETE || last == status));
    return 0;
}
