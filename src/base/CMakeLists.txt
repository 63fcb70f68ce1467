find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

riata_library(base fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)
