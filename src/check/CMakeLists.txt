riata_library(check riata_layout riata_pretrained riata_tasks)
set_source_files_properties(check.cpp PROPERTIES COMPILE_DEFINITIONS RIATA_VERSION="${PROJECT_VERSION}")
