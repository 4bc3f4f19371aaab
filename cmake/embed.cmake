# Turns each file in tools/web into a `struct text` named after it: report.css becomes web_report_css.
file(GLOB web_files CONFIGURE_DEPENDS tools/web/*.html tools/web/*.css tools/web/*.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_files})

set(definitions "#include \"web/files.h\"\n")
foreach(path IN LISTS web_files)
  get_filename_component(name ${path} NAME)
  string(MAKE_C_IDENTIFIER "web_${name}" name)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND definitions "static const unsigned char ${name}_bytes[] = {${bytes}};\n"
         "const struct text ${name} = {(const char *)${name}_bytes, sizeof ${name}_bytes};\n")
endforeach()

set(web_generated ${PROJECT_BINARY_DIR}/tools/web/files.c)
file(CONFIGURE OUTPUT ${web_generated} CONTENT "${definitions}" @ONLY)
