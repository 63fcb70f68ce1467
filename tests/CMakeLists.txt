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
