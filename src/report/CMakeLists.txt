find_package(Boost 1.74 REQUIRED CONFIG)

riata_library(report riata_store riata_text Boost::headers)
