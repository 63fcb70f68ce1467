riata_library(submit riata_plan riata_queue)
if(RIATA_SITE)
  cmake_path(GET RIATA_SITE FILENAME built_site)
endif()
set_source_files_properties(request.cpp PROPERTIES COMPILE_DEFINITIONS
                            RIATA_BUILT_SITE="${built_site}")
