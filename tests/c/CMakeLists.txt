find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support.c)
target_link_libraries(test_support PUBLIC sidetrace_tools PkgConfig::CMOCKA m)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

target_sources(test_bundle_memo PRIVATE ${PROJECT_SOURCE_DIR}/python/native/observer/memo.c)
target_sources(test_json_threads PRIVATE transcript.c)
target_compile_definitions(test_json_threads PRIVATE TESTS="${PROJECT_SOURCE_DIR}/tests")
target_sources(test_samples PRIVATE fake_python.c)
target_sources(test_remote PRIVATE ${startup_objects})

find_library(static_zlib libz.a REQUIRED)
target_sources(test_scarcity PRIVATE ${startup_objects})
target_link_libraries(test_scarcity PRIVATE -Wl,--whole-archive ${static_zlib} -Wl,--no-whole-archive)
foreach(function malloc calloc realloc reallocarray mmap64 pthread_create)
  target_link_options(test_scarcity PRIVATE LINKER:--wrap=${function})
endforeach()

# It has none of today's headers, and uses the shared library.
add_executable(program_of_0_1_0 ${PROJECT_SOURCE_DIR}/tests/release-0.1.0/program.c)
target_compile_definitions(program_of_0_1_0 PRIVATE _GNU_SOURCE)
target_link_libraries(program_of_0_1_0 PRIVATE sidetrace PkgConfig::CMOCKA)
add_test(NAME program_of_0_1_0 COMMAND program_of_0_1_0)
set_tests_properties(program_of_0_1_0 PROPERTIES TIMEOUT 300)

# The stress test must fail on a state machine whose guard lets a second stop through.
set(lifecycle ${PROJECT_SOURCE_DIR}/src/capture/lifecycle.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lifecycle})
file(READ ${lifecycle} guarded)
string(REPLACE "if (source->call != CALL_NONE)" "if (source->call != CALL_NONE && source->call != CALL_STOP)"
       unguarded "${guarded}")
file(GENERATE OUTPUT unguarded_lifecycle.c CONTENT "${unguarded}")
add_executable(stress_unguarded test_stress.c ${CMAKE_CURRENT_BINARY_DIR}/unguarded_lifecycle.c)
target_link_libraries(stress_unguarded PRIVATE test_support)
add_test(NAME stress_fails_without_the_guard COMMAND stress_unguarded)
set_tests_properties(stress_fails_without_the_guard PROPERTIES TIMEOUT 300
                     PASS_REGULAR_EXPRESSION "a source was stopped twice"
                     ENVIRONMENT TSAN_OPTIONS=report_bugs=0:atexit_sleep_ms=0)

# Built so that the compiler's warnings and the linter see them.
add_library(faults MODULE ${PROJECT_SOURCE_DIR}/tests/python/faults.c)
add_executable(hot_path ${PROJECT_SOURCE_DIR}/tests/python/hot_path.c)
target_link_libraries(hot_path PRIVATE sidetrace)
add_executable(heat ${PROJECT_SOURCE_DIR}/examples/heat.c)
target_link_libraries(heat PRIVATE sidetrace)

target_compile_definitions(test_journal PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/journals")
add_library(system_counters MODULE ${PROJECT_SOURCE_DIR}/examples/plugin/system_counters.c)
target_link_libraries(system_counters PRIVATE sidetrace)
add_library(plugin MODULE ${PROJECT_SOURCE_DIR}/tests/python/plugin.c)
target_link_libraries(plugin PRIVATE sidetrace)
if(TARGET vendor_nvtx)
  add_executable(annotated ${PROJECT_SOURCE_DIR}/tests/python/annotated.c)
  target_link_libraries(annotated PRIVATE sidetrace sidetrace_internal vendor_nvtx)
endif()
file(GLOB bench_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/*.c)
add_library(bench_programs OBJECT ${bench_sources})
target_link_libraries(bench_programs PRIVATE sidetrace)
target_include_directories(bench_programs PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(bench_programs PRIVATE _GNU_SOURCE)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
string(JOIN "," layers ${library_layers} startup ${tool_layers} ${command_layers})
add_test(NAME layers COMMAND_EXPAND_LISTS
         COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.py ${PROJECT_SOURCE_DIR} ${layers}
                 ${library_objects} ${vendor_objects} ${startup_objects} ${tool_objects} ${command_objects})
