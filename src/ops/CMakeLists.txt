find_package(OpenMP REQUIRED COMPONENTS CXX)

riata_library(ops riata_comm riata::torch OpenMP::OpenMP_CXX)

# Without the last two, GCC won't vectorise a loop that holds a comparison or a square root.
set_source_files_properties(cpu/launch.cpp PROPERTIES COMPILE_OPTIONS
  "-O3;-ffp-contract=fast;-fno-trapping-math;-fno-math-errno")
set_source_files_properties(cpu/matmul.cpp cpu/peak.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
set_source_files_properties(nf4.cpp PROPERTIES COMPILE_OPTIONS -O3)
# It only describes graphs, and optimising cuDNN's headers would take minutes.
set_source_files_properties(cuda/cudnn_attention.cpp PROPERTIES COMPILE_OPTIONS -O1)
# The emulation replaces functions of these as it links, so their callers must be in other objects.
set_source_files_properties(cpu/arena.cpp fast_paths.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
