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
  if(TARGET riata_ops)
    riata_precompile(riata_${name})
  endif()
endfunction()

# For a target that uses riata_ops. LibTorch's headers would take a third of its time to compile.
function(riata_precompile target)
  if(NOT RIATA_PRECOMPILE)
    return()
  elseif(target STREQUAL riata_ops)
    set(headers ATen/core/Tensor.h filesystem fmt/format.h fmt/ranges.h)
    # GCC never writes the same bytes twice, so ccache goes by this in their place.
    find_package(fmt REQUIRED)
    file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum
         CONTENT "${headers} ${torch_root} ${torch_version} ${fmt_VERSION}")
    foreach(header IN LISTS headers)
      target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
    endforeach()
  else()
    target_precompile_headers(${target} REUSE_FROM riata_ops)
  endif()
  # For ccache.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fpch-preprocess>")
endfunction()

# riata_executable(NAME LIBRARY...): riata-NAME, from NAME.cpp.
function(riata_executable name)
  add_executable(riata-${name} ${name}.cpp)
  target_link_libraries(riata-${name} PRIVATE ${ARGN})
  install(TARGETS riata-${name})
endfunction()
