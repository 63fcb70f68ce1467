riata_library(check riata_train)
set_source_files_properties(check.cpp PROPERTIES COMPILE_DEFINITIONS RIATA_VERSION="${PROJECT_VERSION}")
