# find_package(ape) defines the target ape::ape. Paths are relative to this file, so the package may move.
get_filename_component(_ape_folder "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

if(NOT EXISTS "${_ape_folder}/lib/libape.so")
  set(ape_FOUND FALSE)
  set(ape_NOT_FOUND_MESSAGE "libape is not built in ${_ape_folder}/lib. `ape config --libs` says what to do.")
elseif(NOT TARGET ape::ape)
  add_library(ape::ape SHARED IMPORTED)
  set_target_properties(ape::ape PROPERTIES
    IMPORTED_LOCATION "${_ape_folder}/lib/libape.so"
    IMPORTED_SONAME libape.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ape_folder}/include")
endif()

unset(_ape_folder)
