# find_package(graphpress) gives the target graphpress::graphpress.
if(NOT TARGET graphpress::graphpress)
  get_filename_component(_graphpress_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(graphpress::graphpress SHARED IMPORTED)
  set_target_properties(graphpress::graphpress PROPERTIES
    IMPORTED_LOCATION "${_graphpress_prefix}/lib/libgraphpress.so"
    IMPORTED_SONAME libgraphpress.so
    INTERFACE_INCLUDE_DIRECTORIES "${_graphpress_prefix}/include")
  unset(_graphpress_prefix)
endif()
