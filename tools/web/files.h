/* The other files of this directory, which cmake/embed.cmake builds into the command. */
#pragma once

#include "base/util.h"

extern const struct text web_view_html;
extern const struct text web_page_html; /* around the sections of a report or a history */
extern const struct text web_report_html, web_report_css;
extern const struct text web_history_html, web_history_js;
extern const struct text web_elements_js, web_charts_js, web_flame_js, web_memory_js, web_tables_js,
    web_timeline_js, web_report_js;
