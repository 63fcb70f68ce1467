# Builds the CUDA kernels and the NCCL back end for the CPU, against the stand-ins in include/. The
# linker puts them in the place of the CPU's own, so the product's code knows nothing of this.
find_package(Boost CONFIG REQUIRED COMPONENTS context)

# riata_wrap(TARGET SYMBOL...): calls to SYMBOL go to __wrap_SYMBOL in whatever links TARGET.
function(riata_wrap target)
  list(TRANSFORM ARGN PREPEND LINKER:--wrap=)
  target_link_options(${target} PUBLIC ${ARGN})
endfunction()

add_library(emulated_blocks STATIC blocks.cpp)
target_include_directories(emulated_blocks PUBLIC include ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(emulated_blocks PUBLIC riata_base Boost::context)

# riata_emulated_kernels(NAME FLAG...): the kernels, compiled with those flags.
function(riata_emulated_kernels name)
  add_library(${name} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels.cpp)
  target_compile_options(${name} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas ${ARGN})
  target_link_libraries(${name} PUBLIC emulated_blocks riata_ops)
  riata_wrap(${name} _ZN5riata7kernels13launch_on_cpuERKNS0_6KernelE
             _ZN5riata6offersEN3c106DeviceENS_8FastPathE)
endfunction()

set(sanitize -fsanitize=address,alignment -fno-sanitize-recover=all)
riata_emulated_kernels(sanitized_kernels -O1 ${sanitize})
add_executable(emulated_ops_tests $<TARGET_OBJECTS:ops_tests> sanitizer.cpp)
target_link_libraries(emulated_ops_tests PRIVATE sanitized_kernels GTest::gmock GTest::gtest_main)
target_link_options(emulated_ops_tests PRIVATE ${sanitize})
riata_wrap(emulated_ops_tests _ZN5riata13install_arenaEmb)
add_test(NAME emulated_ops COMMAND emulated_ops_tests --gtest_filter=*/cpu_*)

set(backend ${PROJECT_SOURCE_DIR}/src/comm/cuda)
add_library(emulated_nccl OBJECT ${backend}/nccl.cpp ${backend}/nccl_session.cpp nccl.cpp streams.cpp)
target_include_directories(emulated_nccl BEFORE PUBLIC include ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(emulated_nccl PUBLIC riata_comm)
riata_wrap(emulated_nccl _ZN5riata9make_ringERKNS_5WorldE)
add_executable(emulated_comm_tests $<TARGET_OBJECTS:comm_tests> nccl_test.cpp)
target_link_libraries(emulated_comm_tests PRIVATE emulated_nccl GTest::gmock)

# The steps that train, in a folder of their own, which a test puts first on PATH.
riata_emulated_kernels(emulated_kernels)
foreach(step train check)
  add_executable(emulated_${step} $<TARGET_OBJECTS:riata-${step}>)
  target_link_libraries(emulated_${step} PRIVATE emulated_kernels emulated_nccl riata_${step})
  set_target_properties(emulated_${step} PROPERTIES OUTPUT_NAME riata-${step} LINKER_LANGUAGE CXX
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulated)
endforeach()
