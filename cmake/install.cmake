set(headers include/sidetrace.h include/sidetrace_source.h)

# Where the command looks for the library, from its own directory. The last is the build tree's.
if(SKBUILD)
  # The wheel may be installed under another scheme than that of the Python that builds it.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import os, sysconfig as s; print(os.path.relpath(s.get_path('platlib'), s.get_path('scripts')), end='')"
    OUTPUT_VARIABLE packages)
  set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  if(Python_SOABI MATCHES "^cpython-[0-9]+t")
    string(APPEND python t)
  endif()
  set(library_directories ${packages} ../lib/${python}/site-packages ../lib64/${python}/site-packages
                      ../lib/${python}/dist-packages ../lib/python3/dist-packages ..)
  list(TRANSFORM library_directories APPEND /sidetrace)
else()
  file(RELATIVE_PATH library_directories ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
list(JOIN library_directories "\",\"" library_directories)
set_property(SOURCE tools/cli/install.c APPEND PROPERTY COMPILE_DEFINITIONS
             "LIBRARY_DIRECTORIES_FROM_BIN=\"${library_directories}\",\"..\"")

if(SKBUILD)
  # A wheel holds no links, so the library is there under its soname alone.
  install(TARGETS sidetrace LIBRARY DESTINATION sidetrace NAMELINK_SKIP)
  install(TARGETS _native _analysis sidetrace-cuda-profiler LIBRARY DESTINATION sidetrace)
  install(FILES ${headers} include/sidetrace_private.h DESTINATION sidetrace/include)
  install(TARGETS sidetrace_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES python/bootstrap/sitecustomize.py DESTINATION ${SKBUILD_DATA_DIR}/share/sidetrace/bootstrap)
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/sidetrace)

install(TARGETS sidetrace EXPORT sidetrace)
install(TARGETS sidetrace_command)
install(TARGETS sidetrace-cuda-profiler LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES ${headers} TYPE INCLUDE)
install(FILES python/bootstrap/sitecustomize.py DESTINATION ${CMAKE_INSTALL_BINDIR}/../share/sidetrace/bootstrap)

install(EXPORT sidetrace NAMESPACE sidetrace:: FILE sidetraceConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(sidetraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sidetraceConfigVersion.cmake DESTINATION ${package_directory})

# Relative to the file itself, so that it is right under `cmake --install --prefix` too.
file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sidetrace.pc.in sidetrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sidetrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
