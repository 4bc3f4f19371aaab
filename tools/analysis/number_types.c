#include "analysis/number_types.h"

struct number_type number_type_named(struct text name)
{
    static const struct {
        const char *prefix;
        struct number_type type;
    } types[] = {
        {"float8", {1, PRECISION_FLOAT8}},       {"float", {4, PRECISION_FLOAT32}},
        {"half", {2, PRECISION_FLOAT16}},        {"bfloat16", {2, PRECISION_FLOAT16}},
        {"double", {8, PRECISION_OTHER}},        {"long", {8, PRECISION_OTHER}},
        {"int", {4, PRECISION_OTHER}},           {"short", {2, PRECISION_OTHER}},
        {"char", {1, PRECISION_OTHER}},          {"signed char", {1, PRECISION_OTHER}},
        {"unsigned char", {1, PRECISION_OTHER}}, {"byte", {1, PRECISION_OTHER}},
        {"bool", {1, PRECISION_OTHER}},
    };
    if (text_starts(name, "c10::"))
        name = text_from(name, strlen("c10::"));
    for (size_t at = 0; at < COUNT_OF(types); at++)
        if (text_starts_in_any_case(name, types[at].prefix))
            return types[at].type;
    return (struct number_type){0};
}

struct device_peak device_peak_named(struct text name)
{
    /* In TFLOP/s and GB/s. The first that is a part of the name counts. */
    static const struct {
        const char *part;
        double float32, float16, float8, bytes;
    } devices[] = {
        {"V100-SXM", 15.7, 125, 0, 900},
        {"V100-PCIE", 14, 112, 0, 900},
        {"Tesla T4", 8.1, 65, 0, 320},
        {"A100-SXM4-80GB", 156, 312, 0, 2039},
        {"A100 80GB PCIe", 156, 312, 0, 1935},
        {"A100-SXM4-40GB", 156, 312, 0, 1555},
        {"A100-PCIE-40GB", 156, 312, 0, 1555},
        {"A100", 156, 312, 0, 0},
        {"L40S", 183, 362, 733, 864},
        {"H100 80GB HBM3", 494.7, 989.4, 1978.9, 3352},
        {"H100 PCIe", 378, 756, 1513, 2000},
        {"H100 NVL", 417.5, 835.5, 1670.5, 3900},
        {"H200 NVL", 417.5, 835.5, 1670.5, 4800},
        {" H200", 494.7, 989.4, 1978.9, 4800},
        {" B200", 1125, 2250, 4500, 7700},
        {"MI300X", 653.7, 1307.4, 2614.9, 5300},
        {"MI325X", 653.7, 1307.4, 2614.9, 6000},
    };
    bool is_partition = text_contains(name, "MIG");
    for (size_t at = 0; at < COUNT_OF(devices) && !is_partition; at++)
        if (text_contains(name, devices[at].part))
            return (struct device_peak){{0, devices[at].float32 * 1e12, devices[at].float16 * 1e12,
                                         devices[at].float8 * 1e12},
                                        devices[at].bytes * 1e9};
    return (struct device_peak){0};
}
