/* Lists of hosts and of ranks. An address that is accepted reads back the same from its text. */
#include "checks.h"

#include <stdlib.h>

#include "protocol/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char text[400];
    copy_text(text, sizeof text, input_text(data, size));
    address_list hosts = {0};
    rank_list ranks = {0};
    struct address again;
    if (address_list_parse(text, &hosts, &(struct error){0}) == 0) {
        const struct address *last = &hosts.items[hosts.count - 1];
        CHECK(address_parse(text_of(address_text(last).text), &again, &(struct error){0}) == 0);
        CHECK(strcmp(again.host, last->host) == 0 && again.port == last->port);
    }
    if (rank_list_parse(text, &ranks, &(struct error){0}) == 0)
        CHECK(rank_list_has(&ranks, ranks.items->last) && !rank_list_has(&ranks, -1));
    free(hosts.items);
    free(ranks.items);
    return 0;
}
