/* The field numbers of XLA's XSpace. A map's entry has a key and a value. */
#pragma once

enum { XSPACE_PLANE = 1, XSPACE_ERROR, XSPACE_WARNING, XSPACE_HOST };
enum { XPLANE_ID = 1, XPLANE_NAME, XPLANE_LINE, XPLANE_EVENT_NAME, XPLANE_STAT_NAME, XPLANE_STAT };
enum { XLINE_ID = 1, XLINE_NAME, XLINE_TIME_NS, XLINE_EVENT, XLINE_DISPLAY_ID = 10, XLINE_TITLE };
enum { XEVENT_NAME = 1, XEVENT_OFFSET_PS, XEVENT_DURATION_PS, XEVENT_STAT, XEVENT_OCCURRENCES };
enum {
    XSTAT_KEY = 1,
    XSTAT_DOUBLE,
    XSTAT_UINT,
    XSTAT_INT,
    XSTAT_STRING,
    XSTAT_BYTES,
    XSTAT_REFERENCE,
};
enum { XENTRY_KEY = 1, XENTRY_VALUE };
enum { XMETADATA_ID = 1, XMETADATA_NAME, XMETADATA_TITLE = 4, XMETADATA_STAT };

#define HOST_PLANE_NAME "/host:CPU"
#define GPU_PLANE_PREFIX "/device:GPU:"
#define TPU_PLANE_PREFIX "/device:TPU:"
#define ENVIRONMENT_PLANE_NAME "Task Environment"
#define START_TIME_STAT "profile_start_time"

/* What sidetrace adds: an event's category, and the report. */
#define CATEGORY_STAT "activity"
#define REPORT_STAT "sidetrace"
