# An installation is bin/, jobs/, docs/ and share/modulefiles/. Its parts find each other by
# relative paths, so it can be moved.

set(RIATA_MODULES "" CACHE STRING "The modules of the MPI and the HDF5, which jobs then load")
set(RIATA_SITE "" CACHE FILEPATH "The site file that jobs follow unless they name another")

file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/jobs/lib/fetch.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/riata-fetch
     SYMBOLIC)
file(CREATE_LINK ../jobs/lib/fetch.sh ${PROJECT_BINARY_DIR}/riata-fetch SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/riata-fetch DESTINATION bin)

install(DIRECTORY jobs docs DESTINATION . USE_SOURCE_PERMISSIONS)
install(FILES README.md DESTINATION .)
if(RIATA_SITE)
  install(FILES ${RIATA_SITE} DESTINATION jobs/sites)
  cmake_path(GET RIATA_SITE FILENAME site_file)
endif()

find_program(RIATA_HF hf DOC "Hugging Face's command, for riata-fetch")
configure_file(cmake/built-with.sh.in built-with.sh @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/built-with.sh DESTINATION jobs/lib)

# Lmod prefers the Lua file, and Environment Modules reads only the Tcl one.
file(READ modules/help.txt module_help)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS modules/help.txt)
configure_file(modules/riata.lua.in modulefiles/${PROJECT_VERSION}.lua @ONLY)
configure_file(modules/riata.tcl.in modulefiles/${PROJECT_VERSION} @ONLY)
install(DIRECTORY ${PROJECT_BINARY_DIR}/modulefiles/ DESTINATION share/modulefiles/riata)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME riata-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
