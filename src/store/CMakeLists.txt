find_package(ZLIB REQUIRED)

riata_library(store riata_options riata_cluster ZLIB::ZLIB)
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(dtype.cpp gather/merge.cpp torch/crc.cpp PROPERTIES COMPILE_OPTIONS -O3)
