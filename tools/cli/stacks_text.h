/* Shows one stack, and who has it, on a terminal. */
#pragma once

#include "cli/stack_groups.h"

/* With `uses_bold`, the user's lines are bold as well as marked. */
void stack_group_add_text(struct buffer *out, const thread_list *group, bool uses_bold);
