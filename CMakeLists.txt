cmake_minimum_required(VERSION 3.18)

file(STRINGS include/sidetrace.h version_line REGEX "^#define SIDETRACE_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
if(POLICY CMP0177)
  cmake_policy(SET CMP0177 NEW)
endif()
project(sidetrace VERSION ${version} LANGUAGES C)

option(SIDETRACE_TESTS "Build the C tests, which need cmocka" OFF)
option(SIDETRACE_GPU_TRIAL "Build what `make test-gpu` needs" OFF)
option(SIDETRACE_FUZZ "Build the fuzzers, which need clang" OFF)
option(SIDETRACE_PYTHON "Build the Python extension, as a wheel does" OFF)
option(SIDETRACE_WERROR "Treat warnings as errors" OFF)
set(SIDETRACE_SANITIZE "" CACHE STRING "A value for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Werror=implicit-function-declaration
                    -fno-semantic-interposition)
# GCC joins two fields that were just stored into one load, and on x86-64 it zeroes a small structure
# with `rep stos`. Both stall the loops over events.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  add_compile_options(-fno-tree-slp-vectorize)
  if(SKBUILD AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64) # clang-tidy, which reads other builds, refuses it
    add_compile_options(-mmemset-strategy=unrolled_loop:256:noalign,libcall:-1:noalign)
  endif()
endif()
if(SIDETRACE_WERROR)
  add_compile_options(-Werror)
endif()
if(SIDETRACE_FUZZ)
  set(SIDETRACE_SANITIZE fuzzer-no-link,address,undefined)
endif()
if(SIDETRACE_SANITIZE)
  add_compile_options(-fsanitize=${SIDETRACE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SIDETRACE_SANITIZE})
endif()

add_library(sidetrace_internal INTERFACE)
target_include_directories(sidetrace_internal INTERFACE include src)
target_compile_definitions(sidetrace_internal INTERFACE _GNU_SOURCE= _FILE_OFFSET_BITS=64)
target_link_libraries(sidetrace_internal INTERFACE Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})

if(SIDETRACE_PYTHON OR SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
include(cmake/vendors.cmake)

# A target for each directory. A file may include only from its own and those before it.
set(library_layers base record model xspace journal request runtime memory timeline writers capture ring stacks
                   children sources protocol client flight dispatch cuda_profiler server dynolog)
set(tool_layers readers analysis findings history rewrite web render tables monitor)
set(command_layers sidecar unwind cli)

add_library(sidetrace_tool_headers INTERFACE)
target_include_directories(sidetrace_tool_headers INTERFACE tools)
target_link_libraries(sidetrace_tool_headers INTERFACE sidetrace_internal)

# Sets `objects` to those of these directories of `root`.
function(add_layers objects root headers)
  set(all)
  foreach(layer ${ARGN})
    file(GLOB files CONFIGURE_DEPENDS ${root}/${layer}/*.c)
    add_library(layer_${layer} OBJECT ${files} ${${layer}_generated})
    target_link_libraries(layer_${layer} PRIVATE ${headers})
    list(APPEND all $<TARGET_OBJECTS:layer_${layer}>)
  endforeach()
  set(${objects} ${all} PARENT_SCOPE)
endfunction()

include(cmake/embed.cmake)
add_layers(library_objects src sidetrace_internal ${library_layers})
# Constructors, which only a job should run.
add_layers(startup_objects src sidetrace_internal startup)
add_layers(tool_objects tools sidetrace_tool_headers ${tool_layers})
add_layers(command_objects tools sidetrace_tool_headers ${command_layers})

add_library(sidetrace_tools STATIC ${tool_objects} ${library_objects} ${vendor_objects})
target_link_libraries(sidetrace_tools PUBLIC sidetrace_tool_headers m)

add_library(sidetrace SHARED ${library_objects} ${vendor_objects} ${startup_objects})
add_library(sidetrace::sidetrace ALIAS sidetrace)
target_link_libraries(sidetrace PRIVATE $<BUILD_INTERFACE:sidetrace_internal>)
target_include_directories(sidetrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# nodelete: its threads and exit handlers outlive a dlclose.
target_link_options(sidetrace PRIVATE LINKER:-z,nodelete LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/sidetrace.map)
set_target_properties(sidetrace PROPERTIES SOVERSION 0 LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/sidetrace.map)

add_library(sidetrace-cuda-profiler MODULE src/cuda_profiler/entry/entry.c)
target_compile_definitions(sidetrace-cuda-profiler PRIVATE _GNU_SOURCE=)
target_link_libraries(sidetrace-cuda-profiler PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(sidetrace-cuda-profiler PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)

add_executable(sidetrace_command ${command_objects})
target_link_libraries(sidetrace_command PRIVATE sidetrace_tools)
target_compile_definitions(layer_cli PRIVATE BOOTSTRAP_FROM_BIN="../share/sidetrace/bootstrap")
set_target_properties(sidetrace_command PROPERTIES OUTPUT_NAME sidetrace RUNTIME_OUTPUT_DIRECTORY bin)
configure_file(python/bootstrap/sitecustomize.py share/sidetrace/bootstrap/sitecustomize.py COPYONLY)

if(SIDETRACE_PYTHON OR SKBUILD)
  file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.c python/native/observer/*.c)
  Python_add_library(_native MODULE WITH_SOABI ${native_sources} src/base/map.c src/base/own_fds.c src/runtime/thread.c)
  target_sources(_native PRIVATE src/base/buffer.c src/base/escape.c src/base/json_pull.c src/base/number.c
                 src/base/eventcount.c src/base/safe_read.c src/model/metadata.c src/model/code_origin.c
                 src/stacks/line_table.c)
  target_link_libraries(_native PRIVATE sidetrace sidetrace_internal ${CMAKE_DL_LIBS})
  target_compile_options(_native PRIVATE -fno-plt) # each operator makes several calls into libraries
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")

  file(GLOB analysis_sources CONFIGURE_DEPENDS python/analysis/*.c)
  Python_add_library(_analysis MODULE WITH_SOABI ${analysis_sources})
  target_link_libraries(_analysis PRIVATE sidetrace_tools)
  # Its copies of the library's functions must not stand in for the library's.
  target_link_options(_analysis PRIVATE LINKER:--exclude-libs,ALL)
endif()

include(cmake/install.cmake)

if(SIDETRACE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  if(NOT CMAKE_CROSSCOMPILING) # only the Python tests use them
    add_subdirectory(tests/fakes)
  endif()
endif()
if(SIDETRACE_GPU_TRIAL OR (SIDETRACE_TESTS AND NOT CMAKE_CROSSCOMPILING))
  add_subdirectory(tests/gpu)
endif()
if(SIDETRACE_TESTS OR SIDETRACE_FUZZ)
  enable_testing()
  add_subdirectory(tests/fuzz)
endif()
