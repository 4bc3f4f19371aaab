/* The two GPU sources. gpu_register_sources gives each its vendor, whose code uses these. */
#include "sources/gpu.h"

struct gpu cuda_gpu = {
    .name = "cuda",
    .title = "CUDA",
    .runtime = "libcuda.so",
    .device_files = {"/dev/nvidiactl", "/dev/dxg" /* under WSL */},
};

struct gpu rocm_gpu = {
    .name = "rocm",
    .title = "ROCm",
    .runtime = ROCM_HIP,
    .device_files = {"/dev/kfd"},
};
