# Finds the vendors' headers. Their libraries are opened at run time, so none is needed here.
set(SIDETRACE_VENDOR_PATH "" CACHE STRING "More directories with vendors' headers or Python packages")

# pip's build requirements come first, then the packages that the job's PyTorch brought.
set(roots ${SIDETRACE_VENDOR_PATH})
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys, sysconfig; print(*sys.path[1:], sysconfig.get_path('purelib'), sep=';', end='')"
    OUTPUT_VARIABLE python_roots)
  list(APPEND roots ${python_roots})
endif()
list(APPEND roots $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda $ENV{ROCM_PATH} /opt/rocm /usr)

include(CheckCSourceCompiles)

# Makes the target vendor_NAME, and defines HAS_NAME for the library, if every header is found, and
# the header that NAME_probe may name compiles with them.
function(find_vendor name)
  set(directories)
  foreach(header ${ARGN})
    set(found)
    foreach(root ${roots})
      foreach(suffix . include extras/CUPTI/include nvidia/cu13/include triton/backends/amd/include
                     nvidia/cuda_cupti/include nvidia/cuda_runtime/include nvidia/nvtx/include
                     triton/backends/nvidia/include)
        if(NOT found AND EXISTS ${root}/${suffix}/${header})
          set(found ${root}/${suffix})
        endif()
      endforeach()
    endforeach()
    if(NOT found)
      message(STATUS "Building without ${name}: ${header} was not found")
      return()
    endif()
    list(APPEND directories ${found})
  endforeach()
  list(REMOVE_DUPLICATES directories)
  if(${name}_probe)
    set(CMAKE_REQUIRED_INCLUDES ${directories})
    set(CMAKE_REQUIRED_QUIET ON)
    string(MD5 key "${directories}")
    check_c_source_compiles("#include \"${${name}_probe}\"\nint main(void) {}" ${name}_${key})
    if(NOT ${name}_${key})
      message(STATUS "The headers for ${name} in ${directories} do not suit")
      return()
    endif()
  endif()
  message(STATUS "Building with ${name}: ${directories}")
  add_library(vendor_${name} INTERFACE)
  target_include_directories(vendor_${name} SYSTEM INTERFACE ${directories})
  string(TOUPPER ${name} upper)
  target_compile_definitions(sidetrace_internal INTERFACE HAS_${upper})
endfunction()

find_vendor(cupti cupti_activity.h cuda.h crt/host_defines.h)
find_vendor(nvtx nvtx3/nvToolsExt.h)
find_vendor(rocm hip/hip_deprecated.h hsa/hsa_ext_amd.h) # the first came with ROCm 6
if(TARGET vendor_rocm)
  find_vendor(roctracer roctracer/roctracer_hip.h hip/hip_runtime_api.h)
  # ROCm's own headers are preferred, since Triton's subset has no record for copies.
  set(rocprofiler_probe ${PROJECT_SOURCE_DIR}/src/sources/rocprofiler/sdk.h)
  find_vendor(rocprofiler rocprofiler-sdk/rocprofiler.h)
  if(NOT TARGET vendor_rocprofiler)
    find_vendor(rocprofiler rocprofiler-sdk/buffer_tracing.h)
  endif()
endif()

# Each vendor's code is a directory of src/sources, built only with that vendor's headers.
set(vendor_objects)
foreach(name cupti nvtx rocm roctracer rocprofiler)
  file(GLOB files CONFIGURE_DEPENDS src/sources/${name}/*.c)
  if(TARGET vendor_${name} AND files)
    add_library(sidetrace_${name} OBJECT ${files})
    target_link_libraries(sidetrace_${name} PRIVATE sidetrace_internal vendor_${name})
    list(APPEND vendor_objects $<TARGET_OBJECTS:sidetrace_${name}>)
  endif()
endforeach()

if(TARGET vendor_rocprofiler)
  add_library(sidetrace-rocprofiler MODULE src/sources/rocprofiler/entry/entry.c)
  target_include_directories(sidetrace-rocprofiler PRIVATE src)
  target_link_libraries(sidetrace-rocprofiler PRIVATE vendor_rocprofiler)
  if(SKBUILD)
    install(TARGETS sidetrace-rocprofiler LIBRARY DESTINATION sidetrace)
  else()
    install(TARGETS sidetrace-rocprofiler LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endif()
