if(TARGET riata_comm)
  add_executable(ring_benchmark ring_benchmark.cpp)
  target_link_libraries(ring_benchmark PRIVATE riata_comm)
endif()
