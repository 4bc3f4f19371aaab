# The Python tests build these for themselves too.
if(TARGET vendor_cupti)
  foreach(name cupti_recorder cupti_player)
    add_library(${name} MODULE ${name}.c)
    target_compile_definitions(${name} PRIVATE _GNU_SOURCE=)
    target_link_libraries(${name} PRIVATE vendor_cupti Threads::Threads ${CMAKE_DL_LIBS})
    set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET default)
  endforeach()
endif()
