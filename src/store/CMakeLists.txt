pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)

riata_library(store riata_options riata_cluster PkgConfig::deflate)
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(dtype.cpp gather/merge.cpp PROPERTIES COMPILE_OPTIONS -O3)
