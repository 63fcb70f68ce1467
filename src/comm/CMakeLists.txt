riata_library(comm riata_cluster riata::torch ${CMAKE_DL_LIBS})
# At -O2, GCC leaves the ring's additions unvectorised.
set_source_files_properties(ring_backends.cpp PROPERTIES COMPILE_OPTIONS -O3)
