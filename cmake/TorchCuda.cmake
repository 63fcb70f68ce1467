# Enables the CUDA language, and adds LibTorch's GPU libraries and NCCL to riata::torch.
if(NOT torch_has_cuda)
  message(FATAL_ERROR "RIATA_WITH_CUDA is on, but the LibTorch in ${torch_root} is for CPUs only")
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(FATAL_ERROR "nvcc was not found. Put it on PATH, or build for CPUs: -DRIATA_WITH_CUDA=OFF")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Turing, Ampere (which Ada runs too), and Hopper with PTX for later cards.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "GPU architectures to compile for")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})

# A process can hold only one CUDA runtime and one NCCL, so link the ones that LibTorch loads.
# A wheel's are in the `nvidia` packages beside it.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
get_filename_component(wheels ${torch_root}/../nvidia ABSOLUTE)
file(STRINGS ${torch_root}/lib/libc10_cuda.so torch_cudart REGEX "^libcudart.*\\.so\\.[0-9]+$" LIMIT_COUNT 1)
if(NOT torch_cudart MATCHES "\\.so\\.${cuda_major}$")
  message(FATAL_ERROR "nvcc is from CUDA ${cuda_major}, but the LibTorch in ${torch_root} loads "
                      "${torch_cudart}. Use an nvcc and a LibTorch of the same major version.")
endif()
set(cuda_places ${wheels}/nccl ${wheels}/cu${cuda_major} ${wheels}/cuda_runtime ${wheels}/cublas
                ${wheels}/cudnn ${torch_root})
foreach(folder IN LISTS CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
  cmake_path(GET folder PARENT_PATH toolkit)
  list(APPEND cuda_places ${toolkit})
endforeach()
# NO_CMAKE_PATH keeps another copy on CMAKE_PREFIX_PATH from coming first.
set(search HINTS ${cuda_places} NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH REQUIRED)
find_library(RIATA_CUDART_LIBRARY ${torch_cudart} PATH_SUFFIXES lib lib64 ${search})
find_library(RIATA_NCCL_LIBRARY libnccl.so.2 PATH_SUFFIXES lib lib64 ${search})
find_library(RIATA_CUBLASLT_LIBRARY libcublasLt.so.${cuda_major} PATH_SUFFIXES lib lib64 ${search})
find_path(RIATA_NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include ${search})
message(STATUS "NCCL: ${RIATA_NCCL_LIBRARY}")

# ATen's CUDA headers include cuBLAS's and others, which a wheel brings if the toolkit doesn't.
file(GLOB wheel_headers ${wheels}/cu*/include)
target_include_directories(riata::torch INTERFACE
  ${RIATA_NCCL_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${wheel_headers})
target_compile_definitions(riata::torch INTERFACE RIATA_WITH_CUDA)
target_link_libraries(riata::torch INTERFACE
  "$<LINK_LIBRARY:always,${torch_root}/lib/libtorch_cuda.so>" ${torch_root}/lib/libc10_cuda.so
  ${RIATA_CUDART_LIBRARY} ${RIATA_CUBLASLT_LIBRARY} ${RIATA_NCCL_LIBRARY})

# cuDNN's attention is optional. Its C++ interface is the wheel nvidia-cudnn-frontend, which puts
# headers among a Python's packages.
list(REMOVE_ITEM search REQUIRED)
file(GLOB python_packages ${torch_root}/lib/python3*/site-packages)
find_path(RIATA_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${torch_root}/.. ${python_packages} PATH_SUFFIXES include)
find_path(RIATA_CUDNN_INCLUDE_DIR cudnn.h PATH_SUFFIXES include ${search})
find_library(RIATA_CUDNN_LIBRARY libcudnn.so.9 PATH_SUFFIXES lib lib64 ${search})
if(RIATA_CUDNN_FRONTEND_DIR AND RIATA_CUDNN_INCLUDE_DIR AND RIATA_CUDNN_LIBRARY)
  message(STATUS "cuDNN: ${RIATA_CUDNN_LIBRARY}")
  target_include_directories(riata::torch INTERFACE ${RIATA_CUDNN_INCLUDE_DIR} ${RIATA_CUDNN_FRONTEND_DIR})
  target_compile_definitions(riata::torch INTERFACE RIATA_WITH_CUDNN CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_link_libraries(riata::torch INTERFACE ${RIATA_CUDNN_LIBRARY})
elseif(RIATA_REQUIRE_CUDNN)
  message(FATAL_ERROR "cuDNN 9, its headers or those of nvidia-cudnn-frontend were not found")
else()
  message(STATUS "cuDNN: not found, so Hopper will use FlashAttention 2; see docs/building.md")
endif()
