/* Finds where in Python the calling thread is, without the GIL. */
#pragma once

#include "sidetrace_private.h"

/* `is_backward` says that autograd's engine has called it, perhaps on a thread of its own. */
struct sidetrace_private_site site_of_thread(bool is_backward);
