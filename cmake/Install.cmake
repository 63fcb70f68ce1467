# An installation is bin/, jobs/, docs/ and share/modulefiles/. Its parts find each other by
# relative paths, so it can be moved.

file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/jobs/lib/fetch.sh
     ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/riata-fetch SYMBOLIC)
file(CREATE_LINK ../jobs/lib/fetch.sh ${PROJECT_BINARY_DIR}/riata-fetch SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/riata-fetch DESTINATION bin)

install(DIRECTORY jobs docs DESTINATION . USE_SOURCE_PERMISSIONS)

find_program(RIATA_HF hf DOC "Hugging Face's command, for riata-fetch")
configure_file(cmake/built-with.sh.in built-with.sh @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/built-with.sh DESTINATION jobs/lib)

configure_file(modules/riata.lua.in riata.lua @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/riata.lua DESTINATION share/modulefiles/riata
        RENAME ${PROJECT_VERSION}.lua)
