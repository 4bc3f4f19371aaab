/* This process's command line, versions and processors. */
#pragma once

#include "model/job_facts.h"

/* The first call reads files of /proc. */
void job_describe(struct job_facts *job);
