find_package(tomlplusplus 3.3 REQUIRED)

riata_library(cluster riata_options MPI::MPI_CXX)
target_link_libraries(riata_cluster PRIVATE tomlplusplus::tomlplusplus)
