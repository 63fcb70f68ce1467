find_package(GTest REQUIRED)

# One GoogleTest executable for each folder of src that has tests under unit/.
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS unit/${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_include_directories(${folder}_tests PRIVATE unit)
    target_link_libraries(${folder}_tests PRIVATE riata_${folder} GTest::gmock GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_tests)
  endif()
endforeach()

add_subdirectory(fuzz)

add_executable(tokenizer_probe tools/tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE riata_text)
add_executable(rouge_probe tools/rouge_probe.cpp)
target_link_libraries(rouge_probe PRIVATE riata_text)
if(RIATA_WITH_TORCH)
  add_executable(logits_probe tools/logits_probe.cpp)
  target_link_libraries(logits_probe PRIVATE riata_infer)
endif()

# All Python tests run in one process, so that the reference libraries are imported once.
add_test(NAME end_to_end COMMAND python3 -m pytest --durations=10
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(end_to_end PROPERTIES
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  TIMEOUT 3000)
