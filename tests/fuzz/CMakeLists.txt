# A fuzzer is fuzz_NAME.c, with its first inputs in seeds/NAME.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)

if(NOT SIDETRACE_FUZZ)
  # Built so that the compiler's warnings and the linter see them.
  add_library(fuzz_objects OBJECT ${fuzz_sources} checks.c)
  target_link_libraries(fuzz_objects PRIVATE sidetrace_tool_headers)
  return()
endif()

set(FUZZ_RUNS 10000 CACHE STRING "Inputs for each fuzzer")
set(FUZZ_SEED 1 CACHE STRING "Decides which inputs those are")

add_library(fuzz_checks STATIC checks.c)
target_link_libraries(fuzz_checks PUBLIC sidetrace_tools)
add_custom_target(fuzzers)

foreach(source ${fuzz_sources})
  get_filename_component(target ${source} NAME_WE)
  string(REGEX REPLACE "^fuzz_" "" name ${target})
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE fuzz_checks)
  # Before clang 18, the sanitizer can fail to start in a program that is loaded at a random address.
  target_link_options(${target} PRIVATE -fsanitize=fuzzer -no-pie)
  add_dependencies(fuzzers ${target})

  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
  if(NOT seeds)
    message(FATAL_ERROR "${target} has no seeds in tests/fuzz/seeds/${name}")
  endif()
  list(JOIN seeds "," seeds)
  add_test(NAME ${target} COMMAND ${target} -seed_inputs=${seeds} -runs=${FUZZ_RUNS} -seed=${FUZZ_SEED}
           -max_len=8192 -timeout=20 -malloc_limit_mb=64 -verbosity=0 -print_funcs=0
           -artifact_prefix=${CMAKE_CURRENT_BINARY_DIR}/${name}-)
endforeach()

target_sources(fuzz_ring PRIVATE ../../tools/sidecar/crash_dump.c ../../tools/sidecar/exit_status.c
               ../../tools/sidecar/process.c)
target_sources(fuzz_trace PRIVATE ../c/transcript.c)
target_sources(fuzz_walker PRIVATE ../c/fake_python.c)
