cmake_minimum_required(VERSION 3.25)
project(Riata VERSION 0.1.0 LANGUAGES C CXX)

option(RIATA_WITH_TORCH "Build training, which needs LibTorch" ON)
option(RIATA_WITH_ARROW "Read Parquet and Arrow files, which needs Apache Arrow" ON)
option(BUILD_TESTING "Build the tests" ON)
option(RIATA_WITH_EMULATION "In a build for CPUs, also test the CUDA code; needs Boost.Context" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
if(CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
  # GCC takes a source that is included in a batch for a header.
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
  # A batch names its sources by absolute paths, which would keep checkouts from sharing ccache.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
endif()
add_link_options(LINKER:--as-needed)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Targets)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# A folder uses only those before it.
set(folders base options cluster text data store report queue)
if(RIATA_WITH_TORCH)
  include(LibTorch)
  list(APPEND folders comm ops model tasks engine layout pretrained checkpoint infer train plan
       submit check)
endif()
foreach(folder IN LISTS folders ITEMS apps)
  add_subdirectory(src/${folder})
endforeach()

include(Install)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
