if(TARGET riata_comm)
  add_executable(ring_benchmark ring_benchmark.cpp)
  target_link_libraries(ring_benchmark PRIVATE riata_comm)
endif()

if(TARGET emulated_blocks)
  # These flags make GCC call a function at every load and store.
  riata_emulated_kernels(counted_kernels -O1 -fsanitize=kernel-address
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
  add_executable(traffic_benchmark traffic_benchmark.cpp)
  target_link_libraries(traffic_benchmark PRIVATE counted_kernels riata_model)
  riata_wrap(traffic_benchmark _ZN9emulation8run_gridERK18cudaLaunchConfig_tRKSt8functionIFvvEE
             _ZN5riata6matmulEN2at6TensorERKS1_S3_S3_d _ZN5riata17blocked_attentionERKNS_13AttentionCallE)
endif()
