/* Addresses and lists of them, and of ranks, as people type them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define DEFAULT_PORT 9012
#define MAX_LISTED 65536

struct address {
    char host[256];
    int port;
};

/* HOST, HOST:PORT, [IPV6]:PORT, :PORT or PORT. Without a host it is the loopback's. */
int address_parse(struct text text, struct address *address, struct error *error);

struct address_text {
    char text[272];
};

struct address_text address_text(const struct address *address);

/* A zeroed list is empty, and `items` is the owner's to free. */
typedef ARRAY(struct address) address_list;
/* Addresses with commas or spaces between them, and Slurm's ranges: a:1,node[01-03,07]:9012.
 * Repeats are left out. */
int address_list_parse(const char *text, address_list *list, struct error *error);

struct rank_range {
    int64_t first;
    int64_t last;
};

typedef ARRAY(struct rank_range) rank_list;
/* Such as 0,4-7. */
int rank_list_parse(const char *text, rank_list *list, struct error *error);
/* An empty list has every rank. */
bool rank_list_has(const rank_list *list, int64_t rank);
