pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
find_package(Boost 1.74 REQUIRED CONFIG)

riata_library(store riata_options riata_cluster riata_text PkgConfig::deflate Boost::headers)
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(dtype.cpp gather/merge.cpp PROPERTIES COMPILE_OPTIONS -O3)
