# riata_library(NAME LIBRARY...): riata_NAME, from every source under the current folder.
# Sources under cuda/ join only a CUDA build.
function(riata_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.cu)
  if(NOT RIATA_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "^cuda/")
  endif()
  add_library(riata_${name} STATIC ${sources})
  target_include_directories(riata_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(riata_${name} PUBLIC ${ARGN})
endfunction()

# riata_executable(NAME LIBRARY...): riata-NAME, from NAME.cpp.
function(riata_executable name)
  add_executable(riata-${name} ${name}.cpp)
  target_link_libraries(riata-${name} PRIVATE ${ARGN})
  install(TARGETS riata-${name})
endfunction()
