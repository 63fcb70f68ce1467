# Defines riata::torch from a conda package, a PyPI wheel or a LibTorch archive.
#
# TorchConfig.cmake only marks the place. Running it would ask for protobuf, MKL and the whole CUDA
# toolkit, and would rewrite our compiler flags.
find_path(Torch_DIR TorchConfig.cmake PATH_SUFFIXES share/cmake/Torch Torch)
if(NOT Torch_DIR)
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
    OUTPUT_VARIABLE torch_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(Torch_DIR TorchConfig.cmake PATHS "${torch_package}/share/cmake/Torch" NO_DEFAULT_PATH)
endif()
if(NOT Torch_DIR)
  message(FATAL_ERROR "LibTorch was not found. Install PyTorch for the python3 on PATH, add its "
                      "folder to CMAKE_PREFIX_PATH, or build without training: -DRIATA_WITH_TORCH=OFF")
endif()
get_filename_component(torch_root "${Torch_DIR}/../../.." ABSOLUTE)

file(STRINGS "${Torch_DIR}/TorchConfigVersion.cmake" torch_version REGEX "^set.PACKAGE_VERSION \"")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" torch_version "${torch_version}")
if(torch_version VERSION_LESS 2.10)
  message(FATAL_ERROR "Riata needs LibTorch 2.10 or later, and ${torch_root} holds ${torch_version}")
endif()

# A wheel's include folder also holds another version of fmt, which would hide the one that we
# link. So the compiler sees a folder of links to LibTorch's own headers.
set(torch_headers ${PROJECT_BINARY_DIR}/libtorch)
file(MAKE_DIRECTORY ${torch_headers})
foreach(name ATen c10 torch)
  file(CREATE_LINK ${torch_root}/include/${name} ${torch_headers}/${name} SYMBOLIC)
endforeach()

# LibTorch's libraries register their kernels as they load, so they must stay linked even where no
# symbol of theirs is used.
set(CMAKE_LINK_LIBRARY_USING_always "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state")
set(CMAKE_LINK_LIBRARY_USING_always_SUPPORTED TRUE)

add_library(riata::torch INTERFACE IMPORTED)
target_include_directories(riata::torch INTERFACE ${torch_headers} ${torch_headers}/torch/csrc/api/include)
target_link_libraries(riata::torch INTERFACE
  "$<LINK_LIBRARY:always,${torch_root}/lib/libtorch_cpu.so>" ${torch_root}/lib/libc10.so)

set(torch_has_cuda OFF)
if(EXISTS ${torch_root}/lib/libtorch_cuda.so)
  set(torch_has_cuda ON)
endif()
option(RIATA_WITH_CUDA "Build for NVIDIA GPUs, which needs nvcc and a LibTorch with CUDA" ${torch_has_cuda})
message(STATUS "LibTorch ${torch_version} in ${torch_root}, CUDA ${RIATA_WITH_CUDA}")
if(RIATA_WITH_CUDA)
  include(TorchCuda)
endif()
