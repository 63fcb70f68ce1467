find_package(GTest REQUIRED)

# One GoogleTest executable for each folder of src that has tests under unit/.
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_include_directories(${folder}_tests PRIVATE unit)
    target_compile_options(${folder}_tests PRIVATE -Og)  # which compiles much sooner
    target_link_libraries(${folder}_tests PRIVATE riata_${folder} GTest::gmock GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_tests)
  endif()
endforeach()

add_subdirectory(fuzz)
if(RIATA_WITH_EMULATION AND RIATA_WITH_TORCH AND NOT RIATA_WITH_CUDA)
  add_subdirectory(emulation)
endif()

add_executable(tokenizer_probe tools/tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE riata_text)
add_executable(rouge_probe tools/rouge_probe.cpp)
target_link_libraries(rouge_probe PRIVATE riata_text)
if(RIATA_WITH_TORCH)
  add_executable(logits_probe tools/logits_probe.cpp)
  target_link_libraries(logits_probe PRIVATE riata_infer)
endif()

# The Python tests run as two halves, side by side. Those that depend on timeouts and signals share
# a half with those that start many ranks, so that the second kind never starves the first.
set(paced benchmarks checkpoints cluster_faults collectives emulation eval guest jobs launch memory
          parity provenance queue recipes scoring site_rules sites support tutorial watching)
list(TRANSFORM paced REPLACE "(.+)" "tests/test_\\1.py")
list(TRANSFORM paced PREPEND --ignore= OUTPUT_VARIABLE others)
foreach(half IN ITEMS paced others)
  add_test(NAME end_to_end_${half} COMMAND python3 -m pytest --durations=10 ${${half}}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(end_to_end_${half} PROPERTIES
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    TIMEOUT 3000)
endforeach()
