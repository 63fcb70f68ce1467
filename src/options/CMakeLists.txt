find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS program_options)
find_package(tomlplusplus 3.3 REQUIRED)

riata_library(options riata_base)
target_link_libraries(riata_options PRIVATE Boost::program_options tomlplusplus::tomlplusplus)
target_compile_definitions(riata_options PRIVATE RIATA_VERSION="${PROJECT_VERSION}")
