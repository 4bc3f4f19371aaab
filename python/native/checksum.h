/* A library that is cut short kills the process that loads it, so the builder appends a checksum.
 */
#pragma once

#include <stdbool.h>

/* Whether the file ends with the CRC-32 of all before it, least significant byte first. */
bool checksum_matches(const char *path);
